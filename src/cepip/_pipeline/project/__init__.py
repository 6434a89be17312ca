"""Applying a finished analysis, or programs, to other cells."""

from .analysis import project_analysis
from .programs import project_programs
from .reference import Reference

__all__ = ["Reference", "project_analysis", "project_programs"]
