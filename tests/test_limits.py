"""Limits, memory, interrupts, the kernels' cache and progress bars."""

import io
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial

import numba
import numpy as np
import pytest

import cepip
from cepip import tl
from cepip._core.cscore import memory_needed
from cepip._core.gate import crossval, search
from cepip._core.rsample import sample
from cepip._core.trust import bend, choosing, controls
from cepip._pipeline.steps import stability
from cepip._runtime import jit, memory, parallel
from cepip._runtime.errors import InputError
from cepip._runtime.limits import LIMITS

from support import assert_same_table, quietly, refused

needs_jit = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")

# Limits


@pytest.mark.parametrize(
    ("tool", "name"),
    [
        (tl.cmrf, "repeats"),
        (partial(tl.cepip, goi="GOI"), "repeats"),
        (tl.stability, "n_resamples"),
        (tl.bend, "n_resamples"),
        (tl.class_tests, "jt_permutations"),
        (tl.class_tests, "hoeffding_permutations"),
        (tl.class_tests, "dcor_permutations"),
        (tl.controls, "n_sets"),
        (tl.controls, "n_shuffles"),
        (tl.controls, "pool_size"),
        (tl.cscore, "n_iter"),
        (partial(tl.diff_cscore, groupby="diagnosis", donor_key="donor"), "n_permutations"),
        (tl.screen, "n_jobs"),
        (lambda _, **sizes: cepip.datasets.simulate(**sizes), "n_cells"),
        (lambda _, **sizes: cepip.datasets.simulate(**sizes), "n_genes"),
    ],
)
def test_a_count_above_its_limit_is_refused(analysed, tool, name):
    for value in (LIMITS[name] + 1, 10**30):
        with refused(analysed, f"`{name}={value}` is above the limit of {LIMITS[name]:,}"):
            tool(analysed, **{name: value})


def test_products_have_limits_too(analysed):
    with refused(analysed, "`folds=200` × `repeats=1000` is above the limit of 100,000"):
        tl.cmrf(analysed, folds=200, repeats=1000)
    with pytest.raises(InputError, match=r"n_cells.*n_genes.*limit"):
        cepip.datasets.simulate(np.int32(10**7), np.int32(10**5))


def test_threads_do_not_far_outnumber_the_cores():
    assert parallel.thread_count(LIMITS["n_jobs"]) == 2 * parallel.thread_count(-1)


def test_batches_change_no_result(analysed, monkeypatch):
    def tables():
        with quietly():
            tl.cmrf(analysed)
            tl.bend(analysed, n_resamples=99)
            tl.controls(analysed, n_sets=19, n_shuffles=19)
        stored = analysed.uns["cepip"]
        return [stored["summary"], *(stored["tables"][name] for name in ("gate_folds", "controls", "shuffles"))]

    whole = tables()
    monkeypatch.setattr(crossval, "_WORK_PER_CALL", 50_000)
    for module, name in ((bend, "_DRAWS_AT_ONCE"), (controls, "AT_ONCE"), (choosing, "AT_ONCE")):
        monkeypatch.setattr(module, name, 7)
    for found, expected in zip(tables(), whole, strict=True):
        assert_same_table(found, expected)


# Memory


def peak_of(work):
    tracemalloc.start()
    try:
        with quietly():
            work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_memory_of_the_bend_does_not_grow_with_its_resamples(analysed):
    few, many = (peak_of(partial(tl.bend, analysed, n_resamples=count)) for count in (2000, 20_000))
    assert many < 1.2 * few


@pytest.mark.parametrize(("goi", "covariates"), [(None, []), (None, ["age", "sex"]), ("GOI", ["age", "sex"])])
def test_the_estimate_of_cscore_is_near_its_peak(toy, goi, covariates):
    genes = list(toy.var_names)
    work = partial(
        tl.cscore, toy, genes, goi=goi, covariates=covariates, layer="counts", depth_key="total_counts", n_jobs=1
    )
    with quietly():
        work()  # compiling takes memory too
    assert 1 < memory_needed(1 if goi else 300, 300, len(covariates), toy.n_obs) / peak_of(work) < 5


def test_repeats_that_cannot_fit_are_refused(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 10**8)
    cells = (np.linspace(0, 1, 10_000),) * 2
    with pytest.raises(InputError, match=r"10,000 repeats of 20,000 cells, needs 0.7 GB.*`repeats`"):
        search.run_gate(cells, cells, search.GateSettings(repeats=10_000))


def version_1(limit, usage, inherited=2**63 - 4096):
    stat = f"inactive_file 1\ntotal_inactive_file 30\ntotal_active_file 20\nhierarchical_memory_limit {inherited}\n"
    return {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": usage, "memory.stat": stat}


def version_2(limit, usage):
    stat = "file 250\nshmem 200\ninactive_file 30\nactive_file 15\nslab_reclaimable 5\n"
    return {"memory.max": limit, "memory.current": usage, "memory.stat": stat}


V1, V2 = "cgroup cgroup rw,memory", "cgroup2 cgroup2 rw"


@pytest.mark.skipif(sys.platform != "linux", reason="cgroups")
@pytest.mark.parametrize(
    ("own", "root", "kind", "folders"),
    [
        ("0::/job/step/task", "/", V2, {"job": version_2(1000, 400), "job/step/task": version_2("max", 300)}),
        ("0::/job/step", "/", V2, {"job": version_2(1000, 400), "job/step": version_2(900, 100)}),
        ("0::/", "/", V2, {"": version_2(1000, 400)}),
        ("4:memory:/job/task\n0::/", "/", V1, {"job": version_1(1000, 400), "job/task": version_1(2**63 - 4096, 9)}),
        ("4:cpu,memory:/docker/a:b", "/docker/a:b", V1, {"": version_1(1000, 400)}),
        ("4:memory:/pod/a", "/pod/a", V1, {"": version_1(2**63 - 4096, 400, inherited=1000)}),
    ],
)
def test_the_guard_reads_the_limit_of_the_job(tmp_path, monkeypatch, own, root, kind, folders):
    monkeypatch.setattr(memory, "_PROC", tmp_path)
    assert memory.free_bytes() > 10**6
    (tmp_path / "cgroup").write_text(own + "\n")
    mounts = f"1 0 8:1 / / rw - ext4 /dev/sda rw\n2 1 0:2 {root} {tmp_path}/fs rw shared:9 - {kind}\n"
    (tmp_path / "mountinfo").write_text(mounts)
    for folder, files in folders.items():
        (tmp_path / "fs" / folder).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (tmp_path / "fs" / folder / name).write_text(f"{text}".strip() + "\n")
    assert memory.free_bytes() == 1000 - 400 + 50


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
def test_the_guard_reads_ulimit():
    script = """
import resource, psutil
from cepip._runtime.memory import free_bytes
limit = psutil.Process().memory_info().vms + 10**8
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
assert 0.9e8 < free_bytes() <= 1e8
"""
    subprocess.run([sys.executable, "-c", script], check=True)


# Interrupts


def spin(started, ended, *_, **__):
    """Call a kernel until that is cancelled."""
    started()
    deadline = time.monotonic() + 60
    try:
        while time.monotonic() < deadline:
            sample(1000, 10, 0)
            time.sleep(0.001)
    except Exception as error:
        ended(type(error))
        raise


@contextmanager
def interrupted_when(condition):
    def interrupt():
        wait_for(condition)
        os.kill(os.getpid(), signal.SIGINT)

    handler, thread = signal.signal(signal.SIGINT, signal.default_int_handler), threading.Thread(target=interrupt)
    thread.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        thread.join()
        signal.signal(signal.SIGINT, handler)


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="`os.kill` ends the process")


@needs_jit
@needs_signals
def test_ctrl_c_ends_the_threads_and_stores_nothing(analysed, monkeypatch):
    started, ended, before = [], [], analysed.uns["cepip"]
    monkeypatch.setattr(stability, "advance", partial(spin, partial(started.append, 1), ended.append))
    with interrupted_when(lambda: len(started) == 2):
        tl.stability(analysed, n_jobs=2)
    wait_for(lambda: ended == [CancelledError] * 2)
    assert len(started) == 2
    assert analysed.uns["cepip"] is before


@needs_jit
def test_threads_that_threads_started_are_cancelled_too():
    started, ended = [], []
    inner = partial(spin, partial(started.append, 1), ended.append)
    with parallel.thread_pool(1) as pool:
        pool.submit(list, parallel.thread_map(inner, range(9), 2))
        wait_for(lambda: len(started) == 2)
    assert ended == [CancelledError] * 2


def _leave_mark(folder, name, *_):
    (folder / name).touch()


def _spin_on_worker(folder, number, n_threads):
    spin(partial(_leave_mark, folder, f"started {number}"), partial(_leave_mark, folder, f"ended {number}"))


@needs_jit
@needs_signals
def test_ctrl_c_cancels_the_tasks_of_a_cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    place = {
        "host": "127.0.0.1",
        "protocol": "tcp",
        "processes": False,
        "dashboard_address": None,
        "local_directory": tmp_path,
    }
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **place) as cluster, distributed.Client(cluster):
        results = parallel.map_analyses(partial(_spin_on_worker, tmp_path), range(1000), 1, "")
        # The worker takes them in any order, and none ends by itself.
        with interrupted_when(lambda: any(tmp_path.glob("started*"))):
            list(results)
        wait_for(lambda: not cluster.scheduler.tasks and any(tmp_path.glob("ended*")))
        assert len(list(tmp_path.glob("started*"))) < 10


@needs_jit
def test_an_interrupt_inside_numba_is_no_system_error(monkeypatch):
    def overlook(*_):
        raise SystemError from KeyboardInterrupt()

    overlook.signatures = []
    monkeypatch.setattr(numba, "njit", lambda *_, **__: overlook)
    with pytest.raises(KeyboardInterrupt):
        jit.kernel(_double)(1)


# The cache


def _double(value):
    return 2 * value


@needs_jit
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_cache_that_was_cut_short_is_compiled_again_and_mended(tmp_path, monkeypatch, suffix, share):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    jit.kernel(_double)(1)
    [path] = tmp_path.rglob(f"*.{suffix}")
    whole = path.read_bytes()
    path.write_bytes(whole[: int(share * len(whole))])
    assert [jit.kernel(_double)(2), jit.kernel(_double)(3)] == [4, 6]
    assert path.stat().st_size == pytest.approx(len(whole), rel=0.1)


@needs_jit
def test_a_full_disk_stops_no_kernel(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(os, "replace", full)
    assert jit.kernel(_double)(2) == 4
    assert not list(tmp_path.rglob("*.nbc"))


# Progress bars


@pytest.mark.parametrize(
    ("traits", "has_bar"),
    [({}, False), ({"isatty": lambda _: True}, True), ({"__module__": "ipykernel.iostream"}, True)],
    ids=["file", "terminal", "notebook"],
)
def test_bars_are_drawn_only_where_someone_watches(monkeypatch, traits, has_bar):
    monkeypatch.setattr(parallel, "_SECONDS_BEFORE_BAR", 0)
    monkeypatch.setattr(sys, "stderr", stream := type("Stream", (io.StringIO,), traits)())
    with parallel.no_progress():
        assert list(parallel.progress(range(3), "Work")) == [0, 1, 2]
    assert not stream.getvalue()
    assert list(parallel.progress(range(3), "Work")) == [0, 1, 2]
    assert ("Work" in stream.getvalue()) == has_bar
