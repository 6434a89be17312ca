"""Saving results as a folder of tables, figures and a report."""

from .saving import save, save_with

__all__ = ["save", "save_with"]
