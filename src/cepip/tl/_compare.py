"""Differences between conditions."""

from collections.abc import Sequence

from anndata import AnnData

from .._docs import documented
from .._pipeline.compare import run_compare
from .._pipeline.steps.compare import CompareStep
from .._read.donor_variables import Baseline, DonorTable
from .._read.frames import as_names

__all__ = ["compare"]


@documented(
    variables="Variables of the donors or of their samples: levels, or numbers. Each is tested on its own.",
    reference="The level that the others are compared with, or a dict of them by variable. By default, the\n"
    "one that reads like a control, or else every pair is compared. A number that is given one is read as levels.",
    covariates="Variables of the donors or of their samples to adjust for. Categorical ones become indicators.",
    donor_table="A table indexed by donor, or the path of one (CSV, TSV or xlsx). Variables that it lacks are\n"
    "taken from `.obs`.",
    counts_layer='The layer with the counts, or `"X"` or `"raw"`. By default they are found.',
    adjust_depth="Take the share at equal depth. The level and the coupling do not depend on depth.",
    check_values="Refuse a `counts_layer` that does not look like counts. By default, as in the compared result.",
    key='The name of an analysis, or of programs. By default `"cepip"`, or else the only such result.',
)
def compare(
    adata: AnnData,
    variables: str | Sequence[str],
    *,
    reference: Baseline = None,
    covariates: str | Sequence[str] | None = (),
    donor_table: DonorTable = None,
    counts_layer: str | None = None,
    adjust_depth: bool = CompareStep.adjust_depth,
    depth_key: str | None = None,
    check_values: bool | None = None,
    key: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Test how a state, or every program, differs between conditions. Needs a result with a `donor_key`.

    The traits are the `share` of cells past the inflection point, the partners' `level` as a log2 fold change, and the
    `coupling` of the GOI and its partners. A program has the last two. Donors are the replicates, and a variable that
    varies within them makes a paired or mixed design. All conditions must have been analysed together. See
    :doc:`/compare`.

    Returns
    -------
    `None`, or the copy. Sets the tables `compare`, `compare_samples` and, for a fit, `compare_curves` in `.uns[key]`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.tl.compare(adata, "diagnosis", reference="control", covariates="age")
    >>> cepip.get.compare(adata)["trait"].tolist()
    ['share', 'level', 'coupling']
    """
    step = CompareStep(
        variables=as_names(variables, "variables"),
        reference=reference,
        covariates=as_names(covariates, "covariates"),
        counts_layer=counts_layer,
        adjust_depth=adjust_depth,
        depth_key=depth_key,
        check_values=check_values,
        donor_table=donor_table,
    )
    return run_compare(adata, step, key=key, copy=copy)
