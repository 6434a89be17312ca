"""Rerunning the papers' analyses, and comparing them with the published values."""
