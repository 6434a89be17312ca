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

from support import DATA

STANDIN = DATA / "standin"


class Handler(SimpleHTTPRequestHandler):
    def copyfile(self, source, output):
        self.server.requests.append(self.path)
        output.write(source.read(1000 if self.server.cuts_off else -1))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=STANDIN / "seaad")) as served:
        served.requests, served.cuts_off = [], False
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


def test_a_download_that_is_cut_off_leaves_nothing(server, tmp_path):
    server.cuts_off = True
    with pytest.raises(cepip.InputError, match=r"pvm3_cells\.csv could not be downloaded"):
        cepip.datasets.seaad()
    assert not list(tmp_path.iterdir())


def reproduce(study, data, out):
    status = main(["reproduce", study, "--data", str(data), "--out", str(out), "--no-figures", "--quiet"])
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
