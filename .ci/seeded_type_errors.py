"""Mistakes that mypy must catch. If it misses one, its `ignore` is unused, and that fails the check."""

from anndata import AnnData

import cepip
from cepip._pipeline.analysis import Analysis
from cepip._pipeline.relation import Relation
from cepip._pipeline.step import Run
from cepip._pipeline.steps.cmrf import CmrfStep
from cepip._pipeline.steps.skcs import Core
from cepip._read.population import read_population
from cepip._runtime.parallel import thread_count


def mistakes(adata: AnnData, analysis: Analysis, relation: Relation, run: Run, folds: str) -> object:
    """Make one on each line."""
    return [
        read_population(analysis.expression(), mask_obs=None, groupby=None, depth_key=None, donr_key="donor"),  # type: ignore[call-arg]
        cepip.tl.band(adata, kapa=0.5),  # type: ignore[call-arg]
        CmrfStep(folds=folds),  # type: ignore[arg-type]
        analysis.apply(int),  # type: ignore[arg-type]
        thread_count(relation.goi),  # type: ignore[arg-type]
        run[Core].cor_trep,  # type: ignore[attr-defined]
        adata.is_bakced,  # type: ignore[attr-defined]
        cepip.get.summary(adata).rest_index(),  # type: ignore[operator]
        cepip.tl.inflection_point(adata, ip_axis="z"),  # type: ignore[arg-type]
    ]
