"""Applying a finished analysis, or programs, to other cells."""

from ..._read.reference import open_reference
from .analysis import project_analysis
from .programs import project_programs
from .reference import Reference

__all__ = ["Reference", "open_reference", "project_analysis", "project_programs"]
