"""The checks of trust that are cheap enough to run for every report."""

from functools import partial

from anndata import AnnData

from .. import tl
from .._store.stored import Stored
from .notes import Notes

_MAX_RESAMPLED_CELLS = 50_000


def run_cheap_checks(adata: AnnData, key: str, n_jobs: int | None, notes: Notes, level: str = "") -> None:
    """Run those that have not run yet, and note why any could not."""
    stored = Stored(adata, key)
    if stored.is_projected:  # its check is the test of replication
        return
    checks = {"controls": partial(tl.controls, adata), "bend": partial(tl.bend, adata)}
    if "inflection_point" in stored.steps and stored.table("summary")["n_cells"].sum() <= _MAX_RESAMPLED_CELLS:
        checks["stability"] = partial(tl.stability, adata, with_module=False)
    for name, check in checks.items():
        if name not in stored.steps:
            with notes.optional(f"cepip.tl.{name} could not run", level=level, may_refuse=True):
                check(key=key, n_jobs=n_jobs)
