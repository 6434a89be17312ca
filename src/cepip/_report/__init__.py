"""Saving results as a folder of tables, figures and a report."""
