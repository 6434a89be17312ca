"""The steps, each declared once with what it needs and writes, and their runs over subsets."""

from . import steps

__all__ = ["steps"]
