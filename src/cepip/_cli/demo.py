"""`cepip demo`: `cepip run` on data that need no download."""

import shlex
from argparse import Namespace

from .. import datasets
from .._pipeline.messages import logger
from .output import Output
from .parser import build_parser
from .run import analyse

_TOY = "--donor-key donor --compare diagnosis --outcomes cognition pathology --donor-covariates age sex"
_PBMC = "--use-raw --where 'bulk_labels=CD14+ Monocyte'"


def main(options: Namespace) -> int:
    """Analyse one cell type of scanpy's bundled PBMCs, or the toy."""
    output = Output.open(options.out, figures=options.figures, annotated=False)
    if options.toy:
        adata, source, flags = datasets.toy(), "a simulated cohort", _TOY
    else:
        import scanpy

        adata, source, flags = scanpy.datasets.pbmc68k_reduced(), "scanpy's pbmc68k_reduced", _PBMC
    command = ["run", "DATA", *shlex.split(flags), "--out", str(options.out)]
    logger.info("With %s as DATA, this is: cepip %s", source, shlex.join(command))
    output.save(adata, analyse(adata, build_parser().parse_args(command)), source)
    return 0
