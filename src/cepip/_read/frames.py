"""Columns of `.obs` and `.var`, in memory or lazy, and the names that users give for them."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.experimental.backed import Dataset2D

from .._core.arrays import Bools, Floats, Ints
from .._runtime.errors import InputError, MissingError, arg, listing

_NA_OF_R = -(2**31)
"""What converters leave where an integer of R was missing."""


def in_memory(value: Any) -> Any:
    """Load what `read_lazy` left on disk. Dictionaries and frames keep it, so that it is read only once."""
    if isinstance(value, dict):
        value.update({key: loaded for key, item in value.items() if (loaded := in_memory(item)) is not item})
        return value
    if isinstance(value, Dataset2D):
        return _loaded(value, list(value.ds.data_vars)).to_memory()
    if hasattr(value, "to_memory"):
        return value.to_memory()
    return value.compute() if hasattr(value, "to_delayed") else value


def _loaded(frame: Dataset2D, names: list[Any]) -> Dataset2D:
    """Have a lazy frame hold some of its columns in memory from now on."""
    for name in names:
        frame.ds.variables[name].load(scheduler="synchronous")  # the chunks are too small for threads
    return frame


def column(frame: Any, name: str, argument: str, where: str = ".obs") -> pd.Series:
    """Return a column, or say which names come close."""
    if not isinstance(name, str):
        raise InputError(f"{arg(argument)} takes the name of a column of `{where}`, not a {type(name).__name__}.")
    if name not in frame.columns:
        hint = did_you_mean(name, frame.columns) or f" Its columns are: {listing(frame.columns, 12) or 'none'}."
        raise MissingError(f"{arg(argument)}: there is no column {name!r} in `{where}`.{hint}")
    values = frame[name] if isinstance(frame, pd.DataFrame) else _loaded(frame, [name])[[name]].to_memory()[name]
    if isinstance(values, pd.DataFrame):
        raise InputError(
            f"{arg(argument)}: `{where}` has {values.shape[1]} columns named {name!r}. Rename all but one."
        )
    if values.dtype.kind == "i" and (is_na := values == _NA_OF_R).any():
        return values.astype("Int64").mask(is_na)
    return values


def did_you_mean(name: str, known: Iterable[object]) -> str:
    """Suggest the closest names, whatever their letter case."""
    by_folded = {str(candidate).casefold(): str(candidate) for candidate in known}
    wanted = name.strip().casefold()
    # Converters join a symbol to its id or genome, as in `B2M_ENSG00000166710`.
    close = [folded for folded in by_folded if wanted in folded and wanted in re.split(r"[_|:\s]+", folded)][:4]
    close = close or get_close_matches(wanted, by_folded, n=4, cutoff=0.6)
    return f" Did you mean {listing(by_folded[match] for match in close)}?" if close else ""


def as_names(names: Any, argument: str, *, repeats: bool = False) -> list[str]:
    """Accept one name or several, by default none of them twice."""
    if names is None:
        return []
    given = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    if not all(isinstance(name, str) for name in given):
        raise InputError(
            f"{arg(argument)} takes names, but holds {listing(n for n in given if not isinstance(n, str))}."
        )
    index = pd.Index(given)
    if index.has_duplicates and not repeats:
        raise InputError(f"{arg(argument)} lists {listing(index[index.duplicated()].unique())} twice. List each once.")
    return [str(name) for name in given]


def as_mask(values: pd.Series, argument: str) -> np.ndarray:
    """Return a boolean column, in which a missing value counts as False."""
    if values.dtype == bool:
        return values.to_numpy()
    if pd.api.types.infer_dtype(values.astype(object).dropna()) not in {"boolean", "empty"}:
        raise InputError(f'{arg(argument)} must be boolean, not {values.dtype}. Pass a comparison, as `column == "a"`.')
    return values.astype(object).astype("boolean").to_numpy(bool, na_value=False)


def has_index(values: pd.Series, names: pd.Index) -> bool:
    """Whether a Series is labelled by these names in their order, or only by position."""
    return pd.api.types.is_integer_dtype(values.index) or np.array_equal(values.index, names)


def is_numeric(values: pd.Series) -> bool:
    """Whether a column holds numbers or booleans."""
    return pd.api.types.is_numeric_dtype(values.dtype)


def as_floats(values: pd.Series) -> np.ndarray:
    """Return a numeric column with NaN for missing values."""
    return np.array(values.to_numpy(np.float64, na_value=np.nan))


def levels_of(values: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Return codes (−1 for missing) and the levels that occur, in category order or else sorted."""
    categorical = values.array if isinstance(values.dtype, pd.CategoricalDtype) else pd.Categorical(values)
    codes = categorical.codes.astype(np.int64)
    used = np.bincount(codes + 1, minlength=len(categorical.categories) + 1)[1:] > 0
    levels = categorical.categories[used]
    if levels.dtype == object and (alike := pd.Index(texts(levels)).duplicated(keep=False)).any():
        raise InputError(
            f"{values.name!r} has different levels that read alike: {levels[alike].tolist()}. "
            "Merge them with `.astype(str)`, or rename them."
        )
    return np.append(np.cumsum(used) - 1, -1)[codes], levels


def texts(labels: Iterable[object]) -> list[str]:
    """Return labels of any kind as the text that they are stored and matched by."""
    return [label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label) for label in labels]


def identities(labels: Iterable[object]) -> list[str]:
    """Return text for labels that stays the same when whole numbers become floats, as `concat` can make them."""
    return [text.removesuffix(".0") if text[:-2].isdigit() else text for text in texts(labels)]


def place_of(label: str, levels: Iterable[object]) -> int | None:
    """Find a label among some levels: as it is written, or else as the same whole number."""
    for names, wanted in ((texts(levels), label), (identities(levels), identities([label])[0])):
        if wanted in names:
            return names.index(wanted)
    return None


def text_categorical(values: Any) -> pd.Categorical:
    """Hold text in the one form that every supported anndata writes and rewrites."""
    codes, levels = pd.factorize(np.asarray(values, object))
    return from_codes(codes, levels)


def from_codes(codes: Any, levels: Iterable[object]) -> pd.Categorical:
    """Build a categorical whose levels are integers or plain strings."""
    index = pd.Index(list(levels), dtype=object, tupleize_cols=False)
    if index.inferred_type != "string":
        index = index.infer_objects() if index.inferred_type == "integer" else pd.Index(texts(index), dtype=object)
    return pd.Categorical.from_codes(codes, index)


def check_complete(missing: Bools, argument: str, name: str) -> None:
    """Refuse missing values in a column."""
    if missing.any():
        raise InputError(
            f"{arg(argument)}: {name!r} is missing or infinite in {missing.sum()} cells. "
            f"Leave them out with `mask_obs=adata.obs[{name!r}].notna()` "
            "(`numpy.isfinite` for infinities), or fill them in."
        )


def read_numeric(adata: AnnData, name: str, cells: Ints, argument: str) -> Floats:
    """Read a numeric `.obs` column that must be finite in the given cells."""
    values = column(adata.obs, name, argument)
    if not is_numeric(values):
        raise InputError(f"{arg(argument)}: `.obs[{name!r}]` holds {values.dtype}, not numbers. Name a numeric column.")
    floats = as_floats(values)[cells]
    check_complete(~np.isfinite(floats), argument, name)
    return floats
