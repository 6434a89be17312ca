"""Curves of a composite on a GOI, and what is read off them: EP, the IP and its score."""
