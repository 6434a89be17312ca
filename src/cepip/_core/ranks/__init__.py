"""Ranks, and the scores and tests that are built on them."""
