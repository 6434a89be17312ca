"""`--reference`: applying every result in another file."""

from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from anndata import AnnData

from .. import tl
from .._read.frames import did_you_mean, identities
from .._read.reference import open_reference
from .._report.census import Census
from .._runtime.errors import AnalysisError, InputError, MissingError, listing
from .._store.schema import DEFAULT_KEYS
from .._store.stored import Stored, open_result, result_keys
from .messages import about
from .output import Findings
from .where import Selection, column_name


class GroupLevel(NamedTuple):
    """The cells that an analysis is of."""

    column: str
    name: str


@dataclass(frozen=True)
class ReferenceResults:
    """The reference's results. Those of a run by `--groupby` without `--goi` are each of one level."""

    reference: AnnData
    results: dict[Stored, GroupLevel | None]

    @classmethod
    def open(cls, path: Path, level: str | None) -> Self:
        """Read what a file holds: all of it, or what it has for one level."""
        reference = open_reference(path)
        results = [open_result(reference, key) for kind in ("fit", "programs") for key in result_keys(reference, kind)]
        if not results:
            raise InputError(
                f"--reference: {str(path)!r} holds no analysis and no programs. Name the 05_annotated.h5ad of a run."
            )
        census = Census(reference)
        groupby = next((stored.params["groupby"] for stored in results if stored.is_split), None)
        levels = {stored: _level_of(stored, census, groupby) for stored in results}
        if level is None:
            return cls(reference, levels)
        names = {
            stored: stored.subsets if stored.is_split else [own.name] if own else [] for stored, own in levels.items()
        }
        if not (wanted := [stored for stored in results if level in names[stored]]):
            known = list(dict.fromkeys(name for own in names.values() for name in own))
            fix = f"Its levels are: {listing(known, 30)}." if known else "It has no levels."
            raise InputError(f"--reference-level: the reference has no {level!r}.{did_you_mean(level, known)} {fix}")
        return cls(reference, dict.fromkeys(wanted))

    def donor_key_in(self, adata: AnnData) -> str | None:
        """Return the reference's column of donors, if the new data have one of that name."""
        names = (stored.params["donor_key"] for stored in self.results)
        return next((name for name in names if name in adata.obs.columns), None)

    def run(self, adata: AnnData, cells: Selection, options: Namespace) -> Findings:
        """Project each result. One that cannot be, as for missing partners, ends the run only if no other can."""
        found, failures = Findings(), []
        for stored, level in self.results.items():
            name, what = level.name if level else "", "programs"
            if stored.kind == "fit":
                what = f"analysis of {stored.params['goi']}"
            try:
                own = self._cells_of(level, adata, cells, options.groupby) if level else cells
                if own is None:
                    continue  # the programs warn of the levels that the new cells lack
                with about(name):
                    self._project(adata, stored, own, None if level else options.groupby, options)
            except (AnalysisError, MissingError) as error:
                failures.append(error)
                found.notes.add(f"The reference's {what} could not be applied. {error}", level=name)
                continue
            if stored.kind == "fit":
                found.analyses[stored.key] = name
            else:
                found.programs.append(stored.key)
        if not (found.analyses or found.programs):
            raise failures[0] if failures else InputError(f"No cell is of the reference's levels. {self._choices}")
        return found

    @property
    def _choices(self) -> str:
        names = listing(dict.fromkeys(level.name for level in self.results.values() if level), 30)
        return f"Name the column with its levels as --groupby, or one of them as --reference-level: {names}."

    def _cells_of(self, level: GroupLevel, adata: AnnData, cells: Selection, groupby: str | None) -> Selection | None:
        if groupby is None and level.column not in adata.obs.columns:
            raise AnalysisError(
                f"The reference was analysed by {level.column!r}, and there is no such column here. {self._choices}"
            )
        by_level = cells.by_level(adata, groupby or level.column)
        return dict(zip(identities(by_level), by_level.values(), strict=True)).get(identities([level.name])[0])

    def _project(
        self, adata: AnnData, stored: Stored, cells: Selection, groupby: str | None, options: Namespace
    ) -> None:
        tl.project(
            adata,
            self.reference,
            key=stored.key,
            subset=options.reference_level if stored.is_split else None,
            donor_key=options.donor_key,
            scale=options.scale,
            groupby=groupby,
            mask_obs=cells.as_column(adata),
            depth_key=options.depth_key,
            layer=options.layer,
            use_raw=options.use_raw,
            gene_symbols=options.gene_symbols,
            check_values=options.check_values,
            n_jobs=options.n_jobs,
        )


def _level_of(stored: Stored, census: Census, groupby: str | None) -> GroupLevel | None:
    """Return the level of an analysis. Its mask names it, whatever later runs have left beside it."""
    if stored.kind != "fit" or stored.is_split:
        return None
    mask = "" if stored.key == DEFAULT_KEYS["fit"] else stored.params["mask_obs"] or ""
    named = [column for column in stored.adata.obs.columns if column_name([f"{column}="]) in mask]
    for column in [*named, groupby] if groupby else named:
        name = census.level(column, stored.positions())
        if name is not None and (column == groupby or mask.endswith(column_name([f"{column}={name}"]))):
            return GroupLevel(column, name)
    return None
