"""Tools. Each reads an AnnData and stores its result there."""

from .._docs import public_functions
from ._compare import *
from ._cscore import *
from ._deg import *
from ._downstream import *
from ._method import *
from ._partners import *
from ._programs import *
from ._project import *
from ._steps import *
from ._trust import *

__all__ = public_functions(globals())
