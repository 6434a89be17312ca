"""The one place that judges the kind of a source's values."""

from collections.abc import Iterator
from dataclasses import replace

from .._core.arrays import Ints
from .._core.blocks.kind import JOINT, MIXED
from .._core.blocks.scale import COUNTS, EMPTY, LOG, SCALED, UNLOGGED, Scale
from .._core.errors import CepipWarning, InputError, Spelling, arg, listing
from .expression import Expression

_PARTS_OF_COUNTS = {"spliced", "unspliced", "ambiguous"}


def check_kind(
    expression: Expression, scale: Scale, needs: str = LOG, *, allow_scaled: bool = False
) -> tuple[Warning, ...]:
    """Refuse values of the wrong kind, naming the slots that look right. Returns any warning.

    The source is judged by a sample of whole cells. `scale` is of the values that were read, in any cell.
    """
    if not expression.check_values or scale == Scale():
        return ()
    kind = expression.kind.name
    if kind in {needs, EMPTY} or scale.kind == SCALED:
        # In a few genes, log values can be whole numbers by chance.
        kind = kind if scale.kind == COUNTS and expression.kind.base else scale.kind
    if kind in {needs, EMPTY}:
        return ()
    found = "non-integer values" if needs == COUNTS and kind in {LOG, UNLOGGED} else kind
    found += " (negative entries)" * (kind == SCALED)
    message = f"{expression.slot} seems to hold {found}, where {needs} are expected. {_advice(expression, kind, needs)}"
    if allow_scaled and kind == SCALED:
        return (CepipWarning(message),)
    raise InputError(f"{message} {arg('check_values', False)} skips this check.")


def check_sample(expression: Expression) -> None:
    """Refuse anything but log values before the work, by the sample of cells alone."""
    check_kind(expression, Scale.of(expression.sample[0].data))


def check_finite(expression: Expression, lacking: Ints) -> None:
    """Refuse the genes at some positions, which were asked for and have values that are NaN or infinite."""
    if lacking.size:
        raise InputError(
            f"{listing(expression.labels[lacking])} in {expression.slot}: NaN or infinity in some cells. Leave out "
            f"these genes, or those cells with {arg('mask_obs')}."
        )


def left_out_warnings(expression: Expression, lacking: Ints) -> tuple[Warning, ...]:
    """Name such genes where they were not asked for."""
    message = f"{lacking.size:,} genes with NaN or infinity are left out: {listing(expression.labels[lacking], 3)}."
    return (CepipWarning(message),) if lacking.size else ()


def _advice(expression: Expression, kind: str, needs: str) -> str:
    if right := [f"{other.slot} (pass {other.arguments})" for other in _others(expression) if other.kind.name == needs]:
        return f"These look right: {', '.join(right)}."
    if kind == JOINT and expression.is_rna.all():
        return "Normalise the counts of all cells' RNA again, alone and together."
    if not expression.is_rna.all():
        return 'Keep the features whose `feature_types` is "Gene Expression", and normalise their counts alone.'
    if kind == MIXED:
        return "Normalise and log all cells again from their counts, together or with one `target_sum`."
    if needs == LOG and kind in {COUNTS, UNLOGGED}:
        are_normalised = kind == UNLOGGED and expression.kind.step_share and expression.sample[0].max() > 1
        return "Run `sc.pp.log1p(adata)` first." if are_normalised else Spelling.current.normalising()
    return f"No slot of this object looks like {needs}: put them in a layer and pass {arg('layer')}."


def _others(expression: Expression) -> Iterator[Expression]:
    """Yield the other slots that could be the same measurement, and not a part of it."""
    adata, own = expression.adata, expression.sample[0]
    sources = [(None, False)] * (adata.X is not None) + [(None, True)] * (adata.raw is not None)
    for layer, use_raw in [*sources, *((name, False) for name in adata.layers if name is not None)]:
        if (layer, use_raw) == (expression.layer, expression.use_raw):
            continue
        other = replace(expression, layer=layer, use_raw=use_raw, gene_symbols=None)
        if own.nnz > 0.99 * own.shape[0] * own.shape[1] or use_raw != expression.use_raw:
            is_plausible = layer not in _PARTS_OF_COUNTS
        else:
            theirs = other.sample[0]
            is_plausible = 0.8 < (theirs.nnz + 1) / (own.nnz + 1) * own.shape[1] / max(theirs.shape[1], 1) < 1.25
        if is_plausible:
            yield other
