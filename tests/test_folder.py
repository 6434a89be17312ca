"""Filling a folder, with the user, other runs and killed runs in the way."""

import hashlib
import json
import os
import signal
import stat
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import cepip
from cepip import InputError
from cepip._report.folder import REPORT, WORKBOOK, check_folder, staged
from cepip._report.manifest import MANIFEST
from cepip._report.scratch import Scratch

FIGURE = "13_fit.png"
NAMES = [REPORT, WORKBOOK, FIGURE]

posix_only = pytest.mark.skipif(os.name != "posix", reason="uses POSIX permissions or processes")


def save(folder, text, names=NAMES, meanwhile=lambda: None):
    with staged(folder, {"run": text}) as scratch:
        for name in names:
            (scratch / name).write_text(text)
        meanwhile()


def files(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}


def manifest(folder):
    return json.loads((folder / MANIFEST).read_text())


def assert_whole(folder, text):
    found = files(folder)
    assert json.loads(found.pop(MANIFEST))["run"] == text
    assert found == dict.fromkeys(NAMES, text)
    assert not list(folder.parent.rglob(".*"))


def kept_folder(folder, message):
    (kept,) = (path for path in folder.iterdir() if path.is_dir())
    assert repr(str(kept)) in str(message)
    return kept


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(params=["new", "empty", "saved"])
def any_out(request, out):
    if request.param == "empty":
        out.mkdir()
    elif request.param == "saved":
        save(out, "earlier")
    return out


def test_files_that_are_not_replaced_stay_and_stay_ours(out):
    save(out, "first")
    for text in ("second", "third"):
        save(out, text, [REPORT])
        assert (files(out)[REPORT], files(out)[FIGURE]) == (text, "first")
        assert list(manifest(out)["cepip_files"]) == [REPORT]
        assert list(manifest(out)["left_from_earlier_saves"]) == [WORKBOOK, FIGURE]
    (out / WORKBOOK).unlink()
    save(out, "fourth", [REPORT, FIGURE])
    assert files(out)[FIGURE] == "fourth"
    assert not manifest(out)["left_from_earlier_saves"]


def test_an_edited_file_that_is_left_over_does_not_become_ours(out):
    save(out, "first")
    (out / FIGURE).write_text("mine")
    save(check_folder(out), "second", [REPORT])
    with pytest.raises(InputError, match=f"'{FIGURE}' would be replaced"):
        check_folder(out, [FIGURE])


@pytest.mark.parametrize("name", [REPORT, MANIFEST, FIGURE])
def test_a_file_written_during_a_save_survives(any_out, name):
    before = files(any_out) if any_out.exists() else {}
    with pytest.raises(InputError, match=f"'{name}'.* would be replaced") as error:
        save(any_out, "new", meanwhile=lambda: (any_out / name).write_text("mine"))
    assert files(any_out) == before | {name: "mine"}
    assert_whole(kept_folder(any_out, error.value), "new")


def test_a_file_of_another_name_does_not_stop_a_save(any_out):
    save(any_out, "new", meanwhile=lambda: (any_out / "notes.txt").write_text("mine"))
    assert (files(any_out)["notes.txt"], files(any_out)[REPORT]) == ("mine", "new")


@pytest.mark.parametrize("step", ["set_aside", "move_in"])
def test_a_file_written_during_the_swap_survives(out, monkeypatch, step):
    save(out, "earlier")
    before, original = files(out), getattr(Scratch, step)
    monkeypatch.setattr(Scratch, step, lambda *args: [(out / REPORT).write_text("mine"), original(*args)])
    with pytest.raises(InputError, match=REPORT):
        save(out, "new")
    assert files(out) == before | {REPORT: "mine"}
    assert_whole(next(out.glob("unplaced_*")), "new")
    assert [path.read_text() for path in out.glob("earlier_*/*")] == ["earlier"] * (step == "move_in")


@pytest.mark.parametrize("failure", [PermissionError(13, "The file is open in another program"), KeyboardInterrupt()])
def test_a_swap_that_fails_is_taken_back(out, monkeypatch, failure):
    def fail(*_):
        raise failure

    save(out, "earlier")
    monkeypatch.setattr(Path, "replace", fail)
    with pytest.raises((InputError, KeyboardInterrupt)) as error:
        save(out, "new")
    assert_whole(out, "earlier")
    if isinstance(failure, OSError):
        assert_whole(kept_folder(out, error.value), "new")


def test_a_failure_leaves_no_new_folder(tmp_path):
    with pytest.raises(ZeroDivisionError):
        save(tmp_path / "a" / "b", "new", meanwhile=lambda: 1 / 0)
    assert not list(tmp_path.iterdir())


def test_of_two_interleaved_runs_the_first_to_finish_wins(any_out):
    with pytest.raises(InputError, match="another run") as error:
        save(any_out, "slow", meanwhile=lambda: save(check_folder(any_out), "fast"))
    assert_whole(any_out, "fast")
    assert_whole(kept_folder(any_out, error.value), "slow")


# Writes its files, says so, and finishes once its input is closed.
RUN = f"""
import sys
import cepip
from cepip._report.folder import check_folder, staged
with staged(check_folder(sys.argv[1]), {{"run": sys.argv[2]}}) as scratch:
    for name in {NAMES}:
        (scratch / name).write_text(sys.argv[2])
    print(flush=True)
    sys.stdin.read()
"""


@contextmanager
def running(folder, text):
    command, pipe = [sys.executable, "-c", RUN, folder, text], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        assert process.stdout.readline(), process.stderr.read()
        yield process


def test_of_two_processes_one_wins_whole(any_out):
    with running(any_out, "a") as a, running(any_out, "b") as b:
        a.stdin.close()
        b.stdin.close()
        errors = {"a": a.stderr.read(), "b": b.stderr.read()}
    winner, loser = "ba" if a.returncode else "ab"
    assert sorted([a.returncode, b.returncode]) == [0, 1]
    assert_whole(any_out, winner)
    assert_whole(kept_folder(any_out, errors[loser]), loser)


def test_a_hidden_folder_is_cleared_only_once_its_run_is_dead(out):
    with running(out, "killed") as process:
        save(check_folder(out), "first")
        assert len(list(out.glob(f".*/new/{REPORT}"))) == 1
        process.kill()
    save(out, "second")
    assert_whole(out, "second")


def killed_at(change, work):
    """Do the work in a process that dies at its nth change to the file system. Returns whether it got that far."""
    if pid := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert code in {0, -signal.SIGKILL}
        return code != 0
    changes = []

    def count(event, _):
        if event in {"os.rename", "os.remove", "os.mkdir", "os.rmdir"}:
            changes.append(event)
            if len(changes) == change:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)
    try:
        work()
        os._exit(0)
    finally:
        os._exit(1)


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("text", ["new", "earlier"], ids=["other files", "equal files"])
def test_a_run_killed_at_any_point_loses_nothing_and_blocks_nothing(tmp_path, text):
    outcomes = []
    for change in range(1, 100):
        out = tmp_path / str(change)
        save(out, "earlier")
        if not killed_at(change, lambda out=out: save(out, text)):
            break
        assert len({files(out).get(name) for name in NAMES} - {None}) <= 1
        next_change = 1  # the runs that take back the swap are killed too
        while any(out.glob(".*/old")) and killed_at(next_change, lambda out=out: check_folder(out)):
            next_change += 1
        check_folder(out)
        outcomes.append(manifest(out)["run"])
        assert_whole(out, outcomes[-1])
        save(out, "next")
        assert_whole(out, "next")
    assert set(outcomes) == {"earlier", text}


def test_the_check_leaves_nothing_behind(any_out, tmp_path):
    before = set(tmp_path.rglob("*"))
    for folder in (any_out, any_out / "a" / "b"):
        assert check_folder(str(folder)) == folder
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("below", ["", "a", "a/b"])
def test_a_file_in_the_way_is_named(out, below):
    out.touch()
    with pytest.raises(InputError, match="out' is a file"):
        check_folder(out / below)


def test_an_impossible_name_is_refused(out, tmp_path):
    with pytest.raises(InputError, match="Cannot save into"):
        check_folder(out / ("a" * 300))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", [REPORT, WORKBOOK, MANIFEST])
def test_an_edited_file_is_refused_by_the_check(out, name):
    save(out, "earlier")
    (out / name).write_text(files(out)[name].replace('"earlier"', '"mine"') + " ")
    before = files(out)
    with pytest.raises(InputError, match=f"'{name}'.* would be replaced"):
        check_folder(out)
    assert files(out) == before


@pytest.fixture
def own_folder():
    """A folder of an ordinary user, whom the test runs as. Permissions do not bind root."""
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            yield Path(folder)
    finally:
        os.seteuid(user)


@posix_only
@pytest.mark.parametrize("mode", [0o555, 0o000])
@pytest.mark.parametrize("below", ["", "a", "a/b"])
def test_an_unwritable_folder_or_parent_is_refused(own_folder, mode, below):
    (own_folder / "out").mkdir(mode)
    with pytest.raises(InputError, match="Permission denied"):
        check_folder(own_folder / "out" / below)


@posix_only
def test_a_writable_folder_needs_no_writable_parent(own_folder):
    (own_folder / "out").mkdir()
    own_folder.chmod(0o555)
    save(check_folder(own_folder / "out"), "new")
    assert_whole(own_folder / "out", "new")


@posix_only
@pytest.mark.parametrize("umask", [0o002, 0o027])
def test_files_and_folders_get_ordinary_permissions(out, tmp_path, request, umask):
    def rights(path):
        return stat.S_IMODE(path.stat().st_mode), path.stat().st_gid

    before = os.umask(umask)
    request.addfinalizer(lambda: os.umask(before))
    os.chown(tmp_path, -1, 65534 if os.geteuid() == 0 else os.getegid())
    tmp_path.chmod(0o2775)
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()

    def meanwhile():
        # On Windows, a private scratch folder would pass its rights on to the files.
        assert {rights(path) for path in out.glob(".*")} == {rights(tmp_path / "folder")}
        save(out, "fast")

    with pytest.raises(InputError, match="another run"):
        save(out, "slow", meanwhile=meanwhile)
    for path in (out, *out.rglob("*")):
        assert rights(path) == rights(tmp_path / ("folder" if path.is_dir() else "file"))


def test_a_folder_that_the_first_release_saved_is_ours(analysed, tmp_path):
    (tmp_path / "00_report.html").write_text("old")
    files = {"00_report.html": hashlib.sha256(b"old").hexdigest()}
    (tmp_path / "01_settings.json").write_text(json.dumps({"settings": {}, "versions": {}, "cepip_files": files}))
    assert cepip.save(analysed, tmp_path, figures=False, checks=False).read_text("utf-8") != "old"
