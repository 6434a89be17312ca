"""Every way of keeping a matrix gives the answer of CSR in memory."""

import os
import signal
from functools import partial

import anndata as ad
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import cepip
from cepip._core.blocks import matrix
from cepip._core.blocks.cutting import cut_block
from cepip._runtime import memory

from support import assert_same_table, quietly, refused, reloaded

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:anndata", "ignore::UserWarning:zarr")


@pytest.fixture(autouse=True)
def _small_slabs(monkeypatch):
    monkeypatch.setattr(matrix, "SLAB_ENTRIES", 6000)
    monkeypatch.setattr(matrix, "PANEL_ENTRIES", 9000)


def cohort():
    return cepip.datasets.simulate(700, 100, 8)


def analyse(adata, **options):
    """Run each tool that reads the matrix."""
    mask = np.arange(adata.n_obs) % 9 > 0
    with quietly():
        cepip.tl.screen(adata, mask_obs=mask, **options)
        cepip.tl.cepip(adata, "GOI", donor_key="donor", mask_obs=mask, groupby="cell_type", **options)
        cepip.tl.controls(adata, n_sets=19, **options)
        cepip.tl.cscore(adata, n_genes=12, layer="counts", covariates="sex", mask_obs=mask, **options)
        tables = [cepip.get.screen(adata), cepip.get.cells(adata), cepip.get.controls(adata), cepip.get.cscore(adata)]
        cepip.tl.screen(adata, ["GOI", "HK1"], method="adjusted", donor_key="donor", mask_obs=mask, **options)
        tables += [cepip.get.screen(adata, all_pairs=True), cepip.get.table(adata, "shuffles")]
        cepip.tl.programs(adata, donor_key="donor", mask_obs=mask, groupby="cell_type", **options)
        tables += [
            cepip.get.programs(adata),
            adata.obsm["cepip_programs"].round(4),
            cepip.get.program_summary(adata).round(5),
        ]
        for unit in ("donor", "cell"):
            cepip.tl.deg(adata, unit=unit, **options)
            tables.append(cepip.get.deg(adata).sort_values(["subset", "contrast", "gene"]))
        bulk = cepip.get.pseudobulk(adata, layer="counts", **options)
        tables += [bulk.to_df(), bulk.obs]
    return tables


@pytest.fixture(scope="module")
def expected():
    return analyse(cohort())


def assert_all_same(found, expected):
    for pair in zip(found, expected, strict=True):
        assert_same_table(*pair, rtol=1e-7)


def untidy(values):
    """Unsorted 64-bit indices, stored zeros, and entries split in two."""
    coo = values.tocoo()
    order = np.lexsort((np.random.default_rng(0).random(3 * coo.nnz), np.tile(coo.row, 3)))
    data = np.concatenate([coo.data / 2, coo.data / 2, 0 * coo.data])[order]
    result = sparse.csr_matrix(values.shape, dtype=values.dtype)
    result.data, result.indptr = data, 3 * values.indptr.astype(np.int64)
    result.indices = np.concatenate([coo.col, coo.col, (coo.col + 1) % values.shape[1]])[order].astype(np.int64)
    return result


IN_MEMORY = {
    "csc": sparse.csc_matrix,
    "csr_array": lambda values: sparse.csr_array(values, dtype=np.float64),
    "dense": lambda values: values.toarray(),
    "fortran": lambda values: values.toarray(order="F").astype(np.float64),
    "untidy": untidy,
    "dask_csr": lambda values: da.from_array(values, (300, -1), asarray=False),
    "dask_csc": lambda values: da.from_array(values.tocsc(), (-1, 40), asarray=False),
    "dask_tiles": lambda values: da.from_array(values.toarray(), (400, 60)),
}


def converted(convert):
    adata = cohort()
    adata.X, adata.layers["counts"] = convert(adata.X), convert(adata.layers["counts"])
    return adata


@pytest.mark.parametrize("kind", IN_MEMORY)
def test_in_memory(kind, expected):
    assert_all_same(analyse(converted(IN_MEMORY[kind]), n_jobs=2), expected)


def test_the_matrix_is_not_changed():
    adata = converted(untidy)
    before = adata.X.data.copy(), adata.X.indices.copy()
    analyse(adata)
    assert_array_equal(adata.X.data, before[0])
    assert_array_equal(adata.X.indices, before[1])


@pytest.mark.parametrize("kind", ["csr_array", "csc", "dense"])
def test_backed(kind, expected, tmp_path):
    converted(IN_MEMORY[kind]).write_h5ad(tmp_path / "data.h5ad")
    adata = ad.read_h5ad(tmp_path / "data.h5ad", backed="r")
    assert_all_same(analyse(adata), expected)
    with refused(adata, "copy=False"):
        cepip.tl.fit(adata, "GOI", copy=True)
    with refused(adata, "view of a backed.*mask_obs"):
        cepip.tl.fit(adata[:100], "GOI")
    assert "stronger than with matched" in cepip.save(adata, tmp_path / "out", figures=False).read_text("utf-8")
    adata.file.close()


@pytest.mark.parametrize("container", ["h5ad", "zarr"])
def test_lazy(container, expected, tmp_path):
    stored = cepip.tl.cepip(cohort(), "GOI", donor_key="donor", copy=True)
    reloaded(stored, tmp_path, container)
    adata = ad.experimental.read_lazy(tmp_path / f"saved.{container}")
    assert_same_table(cepip.get.cells(adata), cepip.get.cells(stored))
    cepip.tl.validate(adata)
    assert_same_table(cepip.get.summary(adata), cepip.get.summary(stored))
    assert_all_same(analyse(ad.experimental.read_lazy(tmp_path / f"saved.{container}")), expected)


def test_zarr_datasets(expected, tmp_path):
    import zarr

    adata = reloaded(cohort(), tmp_path, "zarr")
    lazy = ad.AnnData(ad.io.sparse_dataset(zarr.open(tmp_path / "saved.zarr")["X"]), adata.obs, adata.var)
    lazy.layers["counts"] = adata.layers["counts"]
    assert_all_same(analyse(lazy), expected)


def _die_once(marker, parent, block):
    assert os.getpid() != parent
    if block.shape[0] == 100:
        try:
            marker.touch(exist_ok=False)
        except FileExistsError:
            return block
        os.kill(os.getpid(), signal.SIGKILL)
    return block


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning", "ignore::DeprecationWarning"
)
def test_a_cluster_that_loses_a_worker(expected, tmp_path):
    adata = converted(IN_MEMORY["dask_csr"])
    adata.X = adata.X.map_blocks(partial(_die_once, tmp_path / "died", os.getpid()), meta=adata.X._meta)
    place = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **place) as cluster, distributed.Client(cluster):
        assert_all_same(analyse(adata), expected)
        with distributed.get_task_stream() as tasks:
            on_workers = cepip.tl.stability(adata, n_resamples=4, copy=True)
    assert (tmp_path / "died").exists()
    assert any("call_alone" in str(task["key"]) for task in tasks.data)
    assert_same_table(
        cepip.get.stability(on_workers), cepip.get.stability(cepip.tl.stability(adata, n_resamples=4, copy=True))
    )


def test_what_cannot_fit_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 10**9)
    adata = ad.AnnData(sparse.csr_matrix((30, 30_000)))
    with refused(adata, r"30,000 × 30,000 genes needs \d+\.\d GB.*`goi`"):
        cepip.tl.cscore(adata, list(adata.var_names))


@pytest.mark.parametrize("width", [1, 63, 64, 65, 300])
def test_untidy_rows_are_sorted_as_scipy_does(width):
    given = untidy(sparse.random(40, width, 0.3, "csr", random_state=0))
    given.data[::2] *= -1  # so that some entries cancel
    found, expected = cut_block(given, None, None), sparse.csr_array(given.toarray())
    for part in ("data", "indices", "indptr"):
        assert_array_equal(getattr(found, part), getattr(expected, part))
