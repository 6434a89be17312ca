"""The stored results: their layout in an AnnData, writing them, and reading them back."""
