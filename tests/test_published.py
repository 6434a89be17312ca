"""The download and the reproductions, on simulated stand-ins."""

import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pandas as pd
import pytest

import cepip
from cepip._cli import main
from cepip._reproduce.compare import NUMERICAL, PUBLISHED
from cepip.datasets import _download

from support import DATA

STANDIN = DATA / "standin"


class Handler(SimpleHTTPRequestHandler):
    def copyfile(self, source, output):
        self.server.requests.append(self.path)
        output.write(source.read(1000 if self.server.cuts_off else -1))

    def send_header(self, keyword, value):
        if keyword != "Content-Length" or self.server.gives_length:
            super().send_header(keyword, value)

    def translate_path(self, path):
        return str(self.server.instead.get(path) or super().translate_path(path))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=STANDIN / "seaad")) as served:
        served.requests, served.cuts_off, served.gives_length, served.instead = [], False, True, {}
        thread = threading.Thread(target=served.serve_forever, args=(0.01,))
        thread.start()
        monkeypatch.setenv("CEPIP_DATA_URL", f"http://127.0.0.1:{served.server_port}")
        monkeypatch.setenv("CEPIP_CACHE", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield served
        served.shutdown()
        thread.join()


def test_files_are_downloaded_once(server, tmp_path, caplog):
    adata = cepip.datasets.seaad(region_set="NeoC")
    assert "Allen Institute" in caplog.text
    assert adata[0, "MT-CO3"].X.item() == 1.94573874007306
    assert adata.obs["MMSE"].iloc[0] == 18
    assert cepip.datasets.seaad().n_obs > adata.n_obs
    assert sorted(server.requests) == ["/donors.csv", "/pvm3_cells.csv"]
    (tmp_path / "mine.txt").touch()
    cepip.datasets.clear_cache()
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]


@pytest.mark.parametrize("gives_length", [True, False])
def test_a_download_that_is_cut_off_leaves_nothing(server, tmp_path, gives_length):
    server.cuts_off, server.gives_length = True, gives_length
    with pytest.raises(cepip.InputError, match=r"pvm3_cells\.csv could not be downloaded"):
        cepip.datasets.seaad()
    assert not list(tmp_path.iterdir())


def test_without_a_length_only_the_published_number_of_cells_is_kept(server, tmp_path, monkeypatch):
    server.gives_length = False
    with pytest.raises(cepip.InputError, match="1,000 of the 2,511 cells"):
        cepip.datasets.seaad("hkg8")
    monkeypatch.setitem(_download._ROWS, "hkg8_cells.csv", 1000)
    with pytest.raises(cepip.InputError, match=r"donors\.csv.*may be cut short"):
        cepip.datasets.seaad("hkg8")
    assert [path.name for path in tmp_path.iterdir()] == ["hkg8_cells.csv"]


@pytest.mark.parametrize("page", ["\n<!DOCTYPE html><p>Please sign in", ""])
def test_a_web_page_is_not_kept(server, tmp_path, tmp_path_factory, page):
    server.instead["/pvm3_cells.csv"] = path = tmp_path_factory.mktemp("served") / "page.csv"
    path.write_text(page)
    with pytest.raises(cepip.InputError, match="a web page"):
        cepip.datasets.seaad()
    assert not list(tmp_path.iterdir())


def test_a_cache_in_the_home_folder_is_cleared(server, tmp_path, monkeypatch):
    for variable, value in {"HOME": tmp_path, "USERPROFILE": tmp_path, "CEPIP_CACHE": "~/x"}.items():
        monkeypatch.setenv(variable, str(value))
    cepip.datasets.seaad()
    assert list((tmp_path / "x").iterdir())
    cepip.datasets.clear_cache()
    assert not list((tmp_path / "x").iterdir())


def test_the_mirror_may_be_a_folder_or_empty(server, monkeypatch):
    monkeypatch.setitem(_download._SOURCES, "donors.csv", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("CEPIP_DATA_URL", str(STANDIN / "seaad"))
    assert cepip.datasets.seaad("hkg8").n_obs == 1000
    monkeypatch.setenv("CEPIP_DATA_URL", "")
    assert _download.published_file("donors.csv", None).is_file()
    assert server.requests == ["/donors.csv"]
    monkeypatch.setenv("CEPIP_DATA_URL", "nowhere")
    with pytest.raises(cepip.InputError, match="CEPIP_DATA_URL is 'nowhere'"):
        cepip.datasets.seaad()


def reproduce(study, data, out, *flags):
    status = main(["reproduce", study, "--data", str(data), "--out", str(out), "--no-figures", "--quiet", *flags])
    return status, pd.read_csv(out / "00_check.csv")


def test_seaad_agrees_but_for_the_known_spine(tmp_path):
    pytest.importorskip("rdata")
    status, check = reproduce("seaad", STANDIN / "seaad", tmp_path)
    different = check[check["status"].isin(["different", "NOT RUN"])]
    assert status == 0
    assert len(check) == 466
    assert set(different[["arm", "region_set", "note"]].itertuples(index=False)) == {
        ("HKG8", "NonNeoC", "agrees with spine_k=6")
    }
    assert check["explained"].dtype == bool
    assert check.index[check["explained"]].equals(different.index)
    assert different["step"].min() == "04_band"
    for arm in ("PVM_3", "HKG8", "HKG_control"):
        assert "NeoC: " in (tmp_path / arm / "04_log.txt").read_text("utf-8")


def test_half_of_the_data_is_no_success(tmp_path):
    data = shutil.copytree(STANDIN / "seaad", tmp_path / "half")
    for path in data.glob("*_cells.csv"):
        cells = pd.read_csv(path, dtype=str)
        cells[cells["region_set"] == "NeoC"].to_csv(path, index=False)
    status, check = reproduce("seaad", data, tmp_path / "out", "--no-deg")
    not_run = check[check["status"] == "NOT RUN"]
    assert status == 1
    assert not_run["explained"].equals(not_run["step"] == "08_deg")
    assert set(not_run["region_set"][~not_run["explained"]]) == {"NonNeoC"}


def test_prostate_agrees_and_a_wrong_value_would_not(tmp_path):
    status, check = reproduce("prostate", STANDIN / "pca", tmp_path / "out")
    assert (status, len(check)) == (0, 133)
    assert check["status"].isin([PUBLISHED, NUMERICAL]).all()

    data = shutil.copytree(STANDIN / "pca", tmp_path / "changed")
    reference = pd.read_csv(data / "cmpb_pca_reference.csv")
    reference.loc[reference["item"] == "IP_x", "value"] += 0.002
    reference.to_csv(data / "cmpb_pca_reference.csv", index=False)
    status, check = reproduce("prostate", data, tmp_path / "out")
    assert status == 1
    assert check["item"][check["status"] == "different"].tolist() == ["IP_x"] * 7
    assert not check["explained"].any()
