"""What a step is, and how steps advance one subset's analysis."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self, TypeVar, cast

from .._core.arrays import Array, Floats, Ints
from .._core.covariates import Covariates
from .._core.donors import Donors
from .._core.ranks.order import Ranks, rank
from .._core.smooth.explanatory import MainFit
from .._core.smooth.settings import BasisSize, Smoothing
from .._runtime.errors import OK, AnalysisError
from .._store.schema import Result

if TYPE_CHECKING:
    from .analysis import Analysis
    from .frozen import Frozen

R = TypeVar("R", bound=Result)

STEPS: dict[str, type["Step"]] = {}
"""Every step, after those that it needs."""


@dataclass(frozen=True)
class SubsetCells:
    """One subset's input."""

    x: Floats
    y: Floats
    donors: Ints | None = None
    covariates: Covariates | None = None
    y_spine: Floats | None = None

    def take(self, at: Array) -> "SubsetCells":
        """Narrow to some cells."""
        donors = None if self.donors is None else self.donors[at]
        y_spine = None if self.y_spine is None else self.y_spine[at]
        return SubsetCells(self.x[at], self.y[at], donors, self.covariates and self.covariates.take(at), y_spine)


@dataclass
class Run:
    """One subset's input, and what the steps so far have found: `run[Core].core_trep`."""

    cells: SubsetCells
    smoothing: Smoothing
    y: Floats
    """The composite as analysed: after the fit, that is less the covariates' effects."""
    results: dict[type[Result], Result] = field(default_factory=dict)
    is_resample: bool = False

    def __getitem__(self, kind: type[R]) -> R:
        return cast(R, self.results[kind])

    def get(self, kind: type[R]) -> R | None:
        """Return the result of a step that may not have run."""
        return self[kind] if kind in self.results else None

    @cached_property
    def donors(self) -> Donors:
        """The cells' donors and weights."""
        return Donors.of(self.cells.donors, self.cells.x.size)

    @cached_property
    def ranks(self) -> tuple[Ranks, Ranks]:
        """The ranks of x and y."""
        return rank(self.cells.x), rank(self.y)

    def refit(self, cells: Array, k: BasisSize = "prss") -> MainFit:
        """Fit the main model to some of the cells."""
        return self.smoothing.fit(self.cells.x[cells], self.y[cells], self.donors.among(cells), k)


Section = Literal[
    "programs",
    "relation",
    "states",
    "conditions",
    "genes",
    "replication",
    "checks",
    "screen",
    "scan",
    "coexpression",
    "diagnostics",
]
"""The sections of the report."""


class Figure(NamedTuple):
    """A function of `cepip.pl`, as the report shows it."""

    number: int
    plot: str
    caption: str
    if_stopped: bool = False
    """Whether it has something to show where the step stopped."""
    section: Section | None = None
    """By default, that of its step."""


class Shown(NamedTuple):
    """A stored table, as the report shows it."""

    table: str
    caption: str
    headings: Mapping[str, str]
    """By column. The other columns are left out."""


def unstored(default: object = None) -> Any:
    """Declare an argument of a step that does not go into `params`, such as an array or a path."""
    return field(default=default, metadata={"stored": False})


class Step:
    """A frozen dataclass whose fields are the arguments of a tool.

    Its class variables are all that storing, clearing, `groupby`, threads, the log and the report know of it.
    """

    name: ClassVar[str]
    """That of its function in `cepip.tl`."""
    writes: ClassVar[type[Result]]
    needs: ClassVar[tuple[type["Step"], ...]] = ()
    follows: ClassVar[tuple[type["Step"], ...]] = ()
    """Steps that it reads if they have run, and whose runs therefore outdate it."""
    is_method: ClassVar[bool] = False
    """Whether it is part of `tl.cepip`. Such a step decides the status, and labels the cells of a projection."""
    refits: ClassVar[bool] = False
    """Whether it fits the relation again, as the method's steps do. Those cannot follow `tl.project`."""
    getters: ClassVar[tuple[str, ...]] = ()
    """The functions of `cepip.get` whose tables are saved."""
    section: ClassVar[Section] = "diagnostics"
    """Where the report has its words and figures. Those of any but the checks and diagnostics also open the page."""
    title: ClassVar[str] = ""
    """What the report calls it if it stops: "The test for a bend"."""
    methods: ClassVar[str] = ""
    """Its sentence in the report's methods, with its settings in braces."""
    figures: ClassVar[tuple[Figure, ...]] = ()
    shown: ClassVar[tuple[Shown, ...]] = ()
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        STEPS[cls.name] = cls

    def __call__(self, run: Run, n_threads: int) -> Result:
        """Learn from one subset, and label its cells. An `AnalysisError` stops the step with a status."""
        raise NotImplementedError

    def project(self, frozen: "Frozen", run: Run) -> Result:
        """Label other cells with what was learned from a reference."""
        raise NotImplementedError

    def run_all(self, analysis: "Analysis") -> Mapping[str, Result]:
        """Run on every subset of a stored analysis. A step that reads the AnnData again does so here."""
        return analysis.advance(self)

    def attempt(self, run: Run, work: Callable[[], Result]) -> Result:
        """Do a subset's work, unless a step that is needed has stopped there."""
        stopped = [run[need.writes].status for need in self.needs if run[need.writes].status != OK]
        try:
            return self.writes(status=stopped[0]) if stopped else work()
        except AnalysisError as error:
            return self.writes(status=error.status)

    @property
    def params(self) -> dict[str, Any]:
        """The settings that are stored."""
        return {name: getattr(self, name) for name in self.setting_names()}

    @classmethod
    def setting_names(cls) -> list[str]:
        """Return the names of those settings."""
        return [item.name for item in fields(cls) if item.metadata.get("stored", True)]

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> Self:
        """Rebuild the step from stored settings."""
        return cls(**{name: params[name] for name in cls.setting_names() if name in params})

    @classmethod
    def built_on(cls) -> set[type["Step"]]:
        """Return every step that this one may read."""
        return {step for direct in (*cls.needs, *cls.follows) for step in (direct, *direct.built_on())}


def outdated_by(name: str, done: Collection[str]) -> set[str]:
    """Return a step, and those of the steps done that no longer hold once it has run."""
    outdated = {name}
    for other, step in STEPS.items():
        if other in done and outdated & {earlier.name for earlier in (*step.needs, *step.follows)}:
            outdated.add(other)
    return outdated


def copied_to_obs(*steps: Step) -> set[str]:
    """Return the per-cell values that some steps, or else any, may write to `.obs`."""
    places = [place for step in steps or STEPS.values() for place in step.writes.places().values()]
    names = {name for slot, name in places if slot == "obs"}
    return names | {"group"} if names & {"ip_side", "cell_class"} else names  # the group follows from these two


def advance(run: Run, steps: Sequence[Step], *, n_threads: int) -> list[Result]:
    """Apply steps in order."""
    for step in steps:
        run.results[step.writes] = step.attempt(run, lambda: step(run, n_threads))  # noqa: B023
    return [run[step.writes] for step in steps]
