"""How much is read from disk. Reads are counted, never timed."""

import errno
import tempfile
from collections import Counter

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import cepip
from cepip._core.blocks import matrix
from cepip._core.blocks.dealt import Dealer, Dealt
from cepip._pipeline import programs
from cepip._read import slabs
from cepip._runtime import spool

from support import PARTNERS, assert_same_analysis, assert_same_table, quietly, reloaded

da = pytest.importorskip("dask.array")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:anndata", "ignore::UserWarning:zarr")


@pytest.fixture(autouse=True)
def _small_slabs(monkeypatch):
    monkeypatch.setattr(matrix, "SLAB_ENTRIES", 12_000)


@pytest.fixture
def entries_read(monkeypatch):
    """The sizes of the reads from the values of sparse matrices in HDF5."""
    sizes, read = [], h5py.Dataset.__getitem__

    def counted(dataset, *arguments, **options):
        values = read(dataset, *arguments, **options)
        sizes.extend([values.size] * dataset.name.endswith("/data"))
        return values

    monkeypatch.setattr(h5py.Dataset, "__getitem__", counted)
    return sizes


@pytest.fixture
def on_disk(tmp_path):
    """Leave an object's matrices in a file."""
    with h5py.File(tmp_path / "matrices.h5", "w") as file:

        def stored(values):
            ad.io.write_elem(file, name := str(len(file)), values)
            return ad.io.sparse_dataset(file[name])

        yield stored


def cohort():
    adata = cepip.datasets.simulate(1200, 100, 8)
    adata.obs["level"] = pd.Categorical(np.random.default_rng(0).choice(list("abcd"), adata.n_obs))
    return adata


def each_tool(adata, groupby):
    """Yield the name and the table of each tool that reads the matrix, just after running it."""
    tl, get, by, counts = cepip.tl, cepip.get, {"groupby": groupby, "donor_key": "donor"}, {"layer": "counts"}
    for method, source in (("cscore", counts), ("rank", {}), ("adjusted", {})):
        tl.screen(adata, "GOI", method=method, **by, **source)
        yield method, get.screen(adata, all_pairs=True)
    tl.check_partners(adata, **counts)
    yield "check_partners", get.screen(adata)
    tl.scan(adata, skcs=False, cmrf=False)
    yield "scan", get.scan(adata)
    tl.cepip(adata, "GOI", skcs=False, cmrf=False, **by)
    yield "cepip", get.cells(adata)
    for unit in ("donor", "cell"):
        tl.deg(adata, unit=unit)
        yield unit, get.deg(adata)
    tl.controls(adata, n_sets=19)
    yield "controls", get.controls(adata)
    tl.compare(adata, "diagnosis", counts_layer="counts")
    yield "compare", get.compare(adata)
    yield "pseudobulk", get.pseudobulk(adata, **counts).to_df()
    tl.project(adata, adata, key_added="projected", **by)
    yield "project", get.cells(adata, key="projected")
    tl.cscore(adata, n_genes=8, **by, **counts)
    yield "cscore of pairs", get.cscore(adata, subset=groupby and "d")
    tl.programs(adata, **by)
    yield "programs", get.programs(adata)


def test_levels_are_read_no_more_than_all_cells_together(on_disk, entries_read, monkeypatch):
    def passes(groupby):
        adata = cohort()
        adata = ad.AnnData(on_disk(adata.X), adata.obs, adata.var, layers={"counts": on_disk(adata.layers["counts"])})
        for name, table in each_tool(adata, groupby):
            yield name, table, sum(entries_read)
            entries_read.clear()

    # So that tools which serve as many levels in a pass as fit take one for each.
    monkeypatch.setattr(programs, "_HELD_ENTRIES", 1)
    monkeypatch.setattr(matrix, "DENSE_ENTRIES", 6000)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 100_000)
    with quietly():
        together = {name: n_read for name, _, n_read in passes(None)}
        for (name, table, n_read), (_, expected) in zip(passes("level"), each_tool(cohort(), "level"), strict=True):
            assert 0 < n_read <= together[name], name
            pd.testing.assert_frame_equal(table, expected, check_exact=True, obj=name)


VALUES = sparse.random(1500, 90, 0.5, "csr", np.float32, random_state=0)
CODES = np.random.default_rng(0).integers(-1, 8, 1500)
LEVELS = [np.flatnonzero(code == CODES) for code in range(8)]


def dealt(stored, scale=1):
    return Dealt.of(slabs.open_matrix(stored, 2, scale), Dealer(slabs.open_matrix(stored, 2), LEVELS))


def assert_reads(found, cells, genes=slice(None)):
    assert_array_equal(found.take_cells(cells).take_genes(genes).to_dense(), VALUES[cells][:, genes].toarray().T)


@pytest.mark.parametrize("kind", ["csr", "csc", "dask"])
@pytest.mark.parametrize("scale", [1, 4])
def test_any_selection_of_a_dealt_matrix(kind, scale, on_disk):
    stored = da.from_array(VALUES.toarray(), (400, 60)) if kind == "dask" else on_disk(VALUES.asformat(kind))
    found, rng = dealt(stored, scale), np.random.default_rng(0)
    for cells in (*LEVELS[:2], LEVELS[2][::7], np.union1d(*LEVELS[3:5]), np.flatnonzero(CODES >= 0), np.arange(1500)):
        for n_genes in (2, 30, 90):
            assert_reads(found, cells, np.sort(rng.choice(90, n_genes, replace=False)))


@pytest.mark.parametrize("kind", ["csr", "csc"])
def test_a_few_genes_of_every_level_are_read_once(kind, on_disk, entries_read, monkeypatch):
    monkeypatch.setattr(slabs, "_SKIPPED_ENTRIES", 0)
    found, genes = dealt(on_disk(VALUES.asformat(kind))), np.array([3, 4, 40, 89])
    for cells in LEVELS:
        assert_reads(found, cells, genes)
    assert sum(entries_read) == (VALUES if kind == "csr" else VALUES[:, genes]).nnz


def test_dask_chunks_are_computed_once_for_all_levels():
    computed = Counter()

    def counted(block, block_id=None):
        computed[block_id] += 1
        return block

    lazy = da.from_array(VALUES, (400, -1), asarray=False)
    found = dealt(lazy.map_blocks(counted, meta=lazy._meta))
    for cells in LEVELS:
        assert_reads(found, cells)
    assert list(computed.values()) == [1] * 4


@pytest.mark.parametrize(("room", "least", "most"), [(10**9, 1, 1), (700_000, 2, 4), (0, 8, 9)])
def test_as_many_levels_are_dealt_as_there_is_room_for(room, least, most, on_disk, entries_read, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 1000)
    monkeypatch.setattr(spool, "free_temporary_bytes", lambda: room)
    found = dealt(on_disk(VALUES))
    for cells in LEVELS:
        assert_reads(found, cells)
    assert least <= sum(entries_read) / VALUES.nnz <= most


def test_a_temporary_folder_that_cannot_be_written(on_disk, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(spool, "MEMORY_BYTES", 1000)
    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    assert_reads(dealt(on_disk(VALUES)), LEVELS[0])


def test_a_fit_reads_little_of_a_matrix_stored_by_genes(on_disk, entries_read, monkeypatch):
    monkeypatch.setattr(matrix, "SLAB_ENTRIES", 2000)
    adata = cepip.datasets.simulate(400, 2000, 8)
    del adata.obs["total_counts"]  # so that empty cells are looked for in the matrix
    backed = ad.AnnData(on_disk(adata.X.tocsc()), adata.obs.copy(), adata.var)
    for each in (adata, backed):
        cepip.tl.fit(each, "GOI", PARTNERS)
    assert sum(entries_read) < adata.X.nnz / 4
    assert_same_table(cepip.get.cells(backed), cepip.get.cells(adata))


def test_an_empty_cell_is_found_in_a_matrix_stored_by_genes():
    adata = cepip.datasets.simulate(400, 200, 8)
    del adata.obs["total_counts"]
    values = adata.X.toarray()
    values[5], values[6, :-1], values[6, -1] = 0, 0, 1
    adata.X = sparse.csc_matrix(values)
    with pytest.warns(cepip.CepipWarning, match="1 cells of zero depth"):
        cepip.tl.fit(adata, "GOI", PARTNERS)


def test_lazy_results_and_columns_are_read_once(tmp_path, monkeypatch):
    stored = cepip.tl.cepip(cepip.datasets.toy(), "GOI", PARTNERS, donor_key="donor", cmrf=False, copy=True)
    reloaded(stored, tmp_path)
    adata, names, read = ad.experimental.read_lazy(tmp_path / "saved.h5ad"), [], h5py.Dataset.__getitem__
    monkeypatch.setattr(
        h5py.Dataset, "__getitem__", lambda self, *args, **named: names.append(self.name) or read(self, *args, **named)
    )
    for is_first in (True, False):
        names.clear()
        assert_same_analysis(adata, stored)
        cepip.save(adata, tmp_path / "out", figures=False, checks=False)
        assert bool(names) == is_first
    assert_same_table(cepip.get.cells(adata[:50]), cepip.get.cells(stored[:50]))
