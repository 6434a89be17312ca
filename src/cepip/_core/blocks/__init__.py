"""Matrices that are read a block at a time, and sums over them."""
