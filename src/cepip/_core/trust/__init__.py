"""The checks of trust, and the verdict that they add up to."""
