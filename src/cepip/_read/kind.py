"""The one place that judges the kind of a source's values."""

import re
from math import prod

from .._core.arrays import Ints
from .._core.blocks.kind import JOINT, MIXED, RESCALED
from .._core.blocks.scale import COUNTS, EMPTY, LOG, SCALED, UNLOGGED, Scale
from .._runtime.errors import CepipWarning, InputError, arg, listing, spelling
from .expression import Expression

_PART_OF_COUNTS = re.compile(r"splic|ambiguous|ambient|nascent|mature|intron|exon", re.IGNORECASE)


def check_kind(
    expression: Expression, scale: Scale, needs: str = LOG, *, allow_scaled: bool = False
) -> tuple[Warning, ...]:
    """Refuse values of the wrong kind, naming the slots that look right. Returns any warning.

    The source is judged by a sample of whole cells. `scale` is of the values that were read, in any cell.
    """
    if not expression.check_values or scale == Scale():
        return ()
    kind = expression.kind.name
    if scale.kind == SCALED or (kind in {needs, EMPTY} and not _could_be(expression, scale)):
        kind = scale.kind
    if kind in {needs, EMPTY}:
        return ()
    found = "scaled values (negative entries)" if kind == SCALED else kind
    message = f"{expression.slot} seems to hold {found}, where {needs} are expected. {_advice(expression, kind, needs)}"
    if allow_scaled and kind == SCALED:
        return (CepipWarning(message),)
    raise InputError(f"{message} {arg('check_values', False)} skips this check.")


def _could_be(expression: Expression, scale: Scale) -> bool:
    """Whether values that look like another kind than the source's sample may yet be of its kind."""
    if expression.kind.name == COUNTS:
        return not Scale.of(expression.sample[0].data).whole  # fractional counts have no mark of their own
    return scale.kind == COUNTS and expression.kind.base is not None  # a few log values can be whole by chance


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
    others = [other for other in expression.other_slots() if is_same_measurement(expression, other)]
    if right := [f"{other.slot} (pass {other.arguments})" for other in others if other.kind.name == needs]:
        return f"These look right: {', '.join(right)}."
    if counts := [other.slot for other in others if other.kind.name == COUNTS and kind != COUNTS]:
        return f"{_remedy(expression, kind, needs)} {spelling.get().counts_are_in(counts[0])}"
    return _remedy(expression, kind, needs)


def _remedy(expression: Expression, kind: str, needs: str) -> str:
    if kind == JOINT and expression.is_rna.all():
        return "Normalise the counts of all cells' RNA again, alone and together."
    if not expression.is_rna.all():
        return 'Keep the features whose `feature_types` is "Gene Expression", and normalise their counts alone.'
    if kind == RESCALED:
        return "Use the log values from before that last step, or normalise and log the counts again."
    if kind == MIXED:
        return "Normalise and log all cells again from their counts, together or with one `target_sum`."
    if needs == LOG and kind in {COUNTS, UNLOGGED}:
        are_normalised = kind == UNLOGGED and expression.kind.step_share and expression.sample[0].max() > 1
        return "Run `sc.pp.log1p(adata)` first." if are_normalised else spelling.get().normalising()
    return f"No slot of this object looks like {needs}: put them in a layer and pass {arg('layer')}."


def is_same_measurement(expression: Expression, other: Expression) -> bool:
    """Whether another slot could hold the same molecules as a source, and not a part of them."""
    if _PART_OF_COUNTS.search(other.layer or ""):
        return False
    if not expression.has_values or other.use_raw != expression.use_raw:
        return True
    own, theirs = ((rows.nnz + 1) / max(prod(rows.shape), 1) for rows in (expression.sample[0], other.sample[0]))
    return bool(own > 0.99 or 0.8 < theirs / own < 1.25)
