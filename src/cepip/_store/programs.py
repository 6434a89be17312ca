"""Stored programs, as lists of partners."""

from .stored import Stored


def partners_in_programs(stored: Stored, subset: str) -> tuple[list[str], dict[str, list[str]]]:
    """Return a subset's hubs, and for each gene the others of its program: its own, or where it weighs most."""
    genes = stored.table("program_genes", subset, ["program", "gene", "weight", "is_hub"])
    members = {hub: rows["gene"].tolist() for hub, rows in genes.groupby("program", sort=False)}
    best = genes.sort_values(["is_hub", "weight"], ascending=False).drop_duplicates("gene")
    partners = {
        gene: [other for other in members[hub] if other != gene] for gene, hub in best[["gene", "program"]].to_numpy()
    }
    return [str(hub) for hub in members], partners
