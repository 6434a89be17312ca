"""The checks of trust that are cheap enough to run for every report."""

from functools import partial

from anndata import AnnData

from .. import tl
from .._core.errors import InputError
from .._store.stored import Stored

_MAX_RESAMPLED_CELLS = 50_000


def run_cheap_checks(adata: AnnData, key: str, n_jobs: int | None) -> list[str]:
    """Run those that have not run yet. Returns why any could not."""
    stored = Stored(adata, key)
    if stored.is_projected:  # its check is the test of replication
        return []
    checks = {"controls": partial(tl.controls, adata), "bend": partial(tl.bend, adata)}
    if "inflection_point" in stored.steps and stored.table("summary")["n_cells"].sum() <= _MAX_RESAMPLED_CELLS:
        checks["stability"] = partial(tl.stability, adata, with_module=False)
    reasons = []
    for name, check in checks.items():
        try:
            if name not in stored.steps:
                check(key=key, n_jobs=n_jobs)
        except InputError as error:
            reasons.append(f"cepip.tl.{name} could not run: {error}")
    return reasons
