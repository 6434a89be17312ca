"""Numerics on plain arrays. Nothing here knows AnnData or matplotlib."""
