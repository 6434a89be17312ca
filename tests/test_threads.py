import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import cepip
from cepip._pipeline import counts
from cepip._runtime import blas
from cepip._runtime.parallel import thread_map


def blas_threads(_=None):
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture
def three_threads():
    if not blas_threads():
        pytest.skip("This BLAS has no setting.")
    with threadpool_limits(3, "blas"):
        yield


def test_a_tool_holds_blas_to_one_thread_and_restores_it_after_an_error(toy, three_threads, monkeypatch):
    def fail(*_, **__):
        raise KeyboardInterrupt(blas_threads(), *thread_map(blas_threads, range(2), 2), blas_threads())

    monkeypatch.setattr(counts.core, "cscore", fail)
    with pytest.raises(KeyboardInterrupt) as raised:
        cepip.tl.cscore(toy, layer="counts")
    assert raised.value.args == ({1},) * 4
    assert blas_threads() == {3}


def test_the_last_of_overlapping_calls_restores_blas(three_threads):
    has_begun, first_has_ended = threading.Event(), threading.Event()

    @blas.with_serial_blas
    def second():
        has_begun.set()
        first_has_ended.wait(60)
        return blas_threads()

    @blas.with_serial_blas
    def first():
        future = pool.submit(second)
        has_begun.wait(60)
        return future

    with ThreadPoolExecutor(1) as pool:
        future = first()
        first_has_ended.set()
        assert future.result() == {1}
    assert blas_threads() == {3}


def test_a_blas_with_a_setting_for_each_thread_is_held_in_each(monkeypatch):
    class Mkl(threading.local):
        internal_api, num_threads = "mkl", 3

        def set_num_threads(self, count):
            self.num_threads = count

    library = Mkl()
    monkeypatch.setattr(blas, "_libraries", lambda: [library])
    assert blas.with_serial_blas(list)(thread_map(lambda _: library.num_threads, range(4), 2)) == [1] * 4
    assert library.num_threads == 3
