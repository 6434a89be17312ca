"""Co-expression at the level of single cells."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._runtime.errors import CepipWarning, ConvergenceWarning, InputError, NoInflectionWarning

if TYPE_CHECKING:
    from . import datasets, get, pl, tl
    from ._report.saving import save

__all__ = [
    "CepipWarning",
    "ConvergenceWarning",
    "InputError",
    "NoInflectionWarning",
    "datasets",
    "get",
    "pl",
    "save",
    "tl",
]


def __getattr__(name: str) -> Any:
    # numba and matplotlib are slow to import, so each part loads on first use.
    if name == "save":
        return import_module("._report.saving", __name__).save
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name in __all__:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
