"""What the methods paragraph cites, and the phrases that its sentences share."""

from collections.abc import Sequence
from typing import NamedTuple

from .._read.expression import NORMALISED_LAYER
from .._read.frames import in_memory
from .part import Part
from .text import series


class Citation(NamedTuple):
    """A paper, which is listed if the paragraph has its tag."""

    tag: str
    text: str


CEP_IP = Citation(
    "Wong 2026a",
    "Wong KK. CEP-IP: An explainable framework for cell subpopulation identification in single-cell transcriptomics. "
    "Computer Methods and Programs in Biomedicine 282, 109372 (2026). doi:10.1016/j.cmpb.2026.109372",
)
CMRF = Citation(
    "Wong 2026b",
    "Wong KK. CEP-IP with CMRF in SEA-AD Microglia: A Mitochondrial Co-expression Module Linked to Cognition. "
    "bioRxiv (2026). doi:10.64898/2026.10.22.761284",
)
CS_CORE = Citation(
    "Su et al. 2023",
    "Su C et al. Cell-type-specific co-expression inference from single cell RNA-sequencing data. "
    "Nature Communications 14, 4846 (2023). doi:10.1038/s41467-023-40503-7",
)
SMYTH = Citation(
    "Smyth 2004",
    "Smyth GK. Linear models and empirical Bayes methods for assessing differential expression in microarray "
    "experiments. Statistical Applications in Genetics and Molecular Biology 3, article 3 (2004).",
)


def cited_in(paragraph: str) -> list[Citation]:
    """Return the papers that a paragraph cites."""
    return [paper for paper in (CEP_IP, CMRF, CS_CORE, SMYTH) if paper.tag in paragraph]


def adjusted_for(names: Sequence[str]) -> str:
    """Add any covariates to a sentence."""
    return f", adjusting for {series(names)}" if names else ""


def values_read(part: Part) -> str:
    """Say how the values were normalised, where cepip did it. Otherwise only the user knows."""
    if part.params.get("layer") == NORMALISED_LAYER:
        slot = in_memory(part.stored.adata.uns.get(NORMALISED_LAYER, {}))
        where = f" (layer {slot['layer']})" if slot.get("layer") else " (.raw)" if slot.get("use_raw") else ""
        return f"Counts{where} were scaled to 10,000 per cell and log-transformed after adding 1."
    return "Expression values were used as supplied."
