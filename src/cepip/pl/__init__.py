"""Plots, drawn from stored results and the annotations that they name."""

from .._docs import public_functions
from ._band import *
from ._compare import *
from ._cscore import *
from ._curves import *
from ._donors import *
from ._gate import *
from ._genes import *
from ._overview import *
from ._programs import *
from ._project import *
from ._scores import *
from ._states import *
from ._trust import *

__all__ = public_functions(globals())
