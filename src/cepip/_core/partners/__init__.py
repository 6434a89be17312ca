"""Which genes go with a GOI."""
