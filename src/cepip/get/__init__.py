"""Stored results as tidy tables."""

from .._docs import public_functions
from ._cells import *
from ._compare import *
from ._cscore import *
from ._deg import *
from ._programs import *
from ._project import *
from ._screen import *
from ._tables import *
from ._trust import *

__all__ = public_functions(globals())
