"""The cross-validated gate of CMRF."""
