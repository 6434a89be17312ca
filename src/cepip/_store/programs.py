"""Stored programs, as lists of genes."""

from anndata import AnnData

from .._read.frames import in_memory
from .stored import Stored, result_keys

_COLUMNS = ["program", "gene", "weight", "is_hub"]


def genes_in_programs(adata: AnnData) -> set[str]:
    """Return the genes of all stored programs. A column of `.obs` with such a name does not make it ambiguous."""
    tables = (in_memory(adata.uns[key]).get("tables", {}) for key in result_keys(adata, "programs"))
    return {gene for own in tables if "program_genes" in own for gene in own["program_genes"]["gene"].unique()}


def genes_of_programs(stored: Stored, subset: str) -> dict[str, list[str]]:
    """Return each program's genes, hub first. After a projection, the hub need not be the gene that names it."""
    by_program = stored.table("program_genes", subset, _COLUMNS).groupby("program", sort=False)
    return {
        str(name): rows.sort_values("is_hub", ascending=False, kind="stable")["gene"].tolist()
        for name, rows in by_program
    }


def partners_in_programs(stored: Stored, subset: str) -> tuple[list[str], dict[str, list[str]]]:
    """Return a subset's hubs, and for each gene the others of its program: its own, or where it weighs most."""
    genes = stored.table("program_genes", subset, _COLUMNS)
    members = {name: rows["gene"].tolist() for name, rows in genes.groupby("program", sort=False)}
    best = genes.sort_values(["is_hub", "weight"], ascending=False).drop_duplicates("gene")
    partners = {
        gene: [other for other in members[name] if other != gene] for gene, name in best[["gene", "program"]].to_numpy()
    }
    return genes["gene"][genes["is_hub"].astype(bool)].unique().tolist(), partners
