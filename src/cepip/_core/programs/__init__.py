"""Programs: sets of genes that rise together within donors."""
