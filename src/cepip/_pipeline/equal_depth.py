"""An analysis's cells as they would be if all samples had been sequenced equally deep."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from .._core.arrays import Bools, Floats, Ints
from .._core.blocks.scale import Scale
from .._core.compare.thinning import thinned_relation
from .._core.ranks.among import match_detected
from .._read.expression import IN_OBS
from .._read.kind import check_finite
from .._read.molecules import Molecules
from .._runtime.errors import AnalysisError, InputError, arg, listing
from .step import Run

_NOTABLE_FOLD, _LARGE_FOLD = 1.1, 1.5


@dataclass(frozen=True)
class RelationCounts:
    """The counts of a GOI and its partners in one subset's cells."""

    counts: sparse.csr_array
    """The GOI comes first. It is all zeros if it is a column of `.obs`."""
    genes: Ints
    worth: Floats
    """Of one count of each cell."""

    @classmethod
    def read(cls, molecules: Molecules, names: list[str], cells: Ints) -> "RelationCounts":
        """Read the GOI, and the partners in the order of their names, so that the stored order changes no draw."""
        genes = locate_genes(molecules, [names[0], *sorted(names[1:])], first_may_be_column=True)
        stored = np.unique(genes[genes != IN_OBS])
        blocks = molecules.matrix.take_cells(cells).take_genes(stored).map_cells(lambda rows, _: rows)
        rows = sparse.csr_array(sparse.vstack(list(blocks)))
        check_finite(molecules.expression, stored[np.unique(rows.indices[~np.isfinite(rows.data)])])
        molecules.check(Scale.of(rows.data))
        rows = sparse.csr_array((rows.data, rows.indices, rows.indptr), (cells.size, stored.size + 1))
        columns = np.where(genes == IN_OBS, stored.size, np.searchsorted(stored, genes))
        return cls(rows[:, columns], genes, molecules.target / molecules.depth[cells])

    def without(self, left_out: Bools) -> "RelationCounts":
        """Leave out the partners that are marked among all genes."""
        kept = np.flatnonzero(np.append(True, ~left_out[self.genes[1:]]))
        return (
            self if kept.size == self.genes.size else replace(self, counts=self.counts[:, kept], genes=self.genes[kept])
        )

    def survival(self, chance: Floats) -> Floats:
        """Return each cell's chance of still showing the GOI."""
        counts = self.counts[:, [0]].toarray().ravel()
        return np.ones(counts.size) if self.genes[0] == IN_OBS else 1 - (1 - chance) ** counts

    def draws(self, run: Run, sign: int, chance: Floats, factors: Floats) -> Iterator[tuple[Floats, Floats, Bools]]:
        """Yield x, y, and which cells show the GOI. The values are matched by rank to the run's own.

        That keeps each state's share of all cells. `factors` are the size factors of the cells' samples.
        """
        own = run.cells
        for x, y in thinned_relation(self.counts, chance, self.worth / factors):
            x, y = own.x if self.genes[0] == IN_OBS else x, sign * y
            adjusted = y - _covariate_effects(run, y, chance)
            yield (
                match_detected(x, own.x, np.sign(x), np.sign(own.x)),
                match_detected(adjusted, run.y, np.sign(y), np.sign(own.y)),
                x != 0,
            )


def _covariate_effects(run: Run, y: Floats, chance: Floats) -> Floats | float:
    """Return what the fit took out of the composite, on the scale of `y`, less the part that was the samples' depth."""
    effects = run.cells.y - run.y
    if not effects.any():
        return 0.0
    thinning = np.log(chance) - np.log(chance).mean()
    slope = effects @ thinning / (thinning @ thinning) if thinning.std() > 1e-9 else 0.0
    return (effects - slope * thinning) * y.std() / run.cells.y.std()


def locate_genes(molecules: Molecules, names: list[str], *, first_may_be_column: bool = False) -> Ints:
    """Return the positions of some genes among the counts."""
    genes = molecules.expression.locate(names, "counts_layer")
    start = 1 if first_may_be_column else 0
    if columns := [name for name, at in zip(names[start:], genes[start:], strict=True) if at == IN_OBS]:
        raise InputError(f"Only genes have counts, and {listing(columns)} is a column of `.obs`.")
    return genes


def check_like_depths(fold: float, pval: float, what: str, why_no_counts: str | None = None) -> None:
    """Stop a test of values that follow depth, where nothing can make the depths equal and they differ."""
    if (fold := max(fold, 1 / fold)) > (_NOTABLE_FOLD if pval < 0.1 else _LARGE_FOLD):
        raise AnalysisError(
            f"{what} differ {fold:.1f}-fold in depth, which alone could give a result. Equal depths need the counts. "
            f"{why_no_counts or 'Put them in a layer.'} To test anyway, pass {arg('adjust_depth', False)}."
        )
