"""Data to try the package on."""

from ._simulate import simulate, toy

__all__ = ["simulate", "toy"]
