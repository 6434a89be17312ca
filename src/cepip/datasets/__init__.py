"""Data to try the package on."""

from ._download import clear_cache
from ._seaad import seaad
from ._simulate import simulate, toy

__all__ = ["clear_cache", "seaad", "simulate", "toy"]
