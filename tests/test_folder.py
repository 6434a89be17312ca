"""Filling a folder, with the user, other runs and killed runs in the way."""

import errno
import hashlib
import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest

import cepip
from cepip import InputError
from cepip._report.folder import REPORT, WORKBOOK, check_folder, staged
from cepip._report.manifest import MANIFEST
from cepip._report.scratch import LOCK, Scratch, _release, scratch_in, sole_access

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


@posix_only
def test_saving_needs_no_file_locks(any_out, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    for name in ("flock", "lockf", "fcntl"):
        monkeypatch.setattr(f"fcntl.{name}", no_locks)
    save(check_folder(any_out), "new")
    assert_whole(any_out, "new")


@pytest.fixture
def short_wait(monkeypatch):
    monkeypatch.setattr("cepip._report.scratch._WAIT_SECONDS", 1)


def kill_in_the_swap(folder, host=None):
    """Leave what a run does that dies with all files but the manifest moved in."""

    def work():
        if host:
            socket.gethostname = lambda: host
        Path.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        save(folder, "killed")

    assert killed_at(None, work)


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.usefixtures("short_wait")
def test_a_stale_lock_of_another_host_is_named_and_loses_nothing(out, caplog):
    save(out, "earlier")
    before = files(out)
    kill_in_the_swap(out, host="elsewhere")
    half_swapped = files(out)
    check_folder(out)
    with pytest.raises(InputError, match="another host") as error:
        save(out, "new")
    assert f"delete {str(out / LOCK)!r}" in str(error.value)
    assert [(record.levelname, LOCK in record.message) for record in caplog.records] == [("WARNING", True)] * 2
    assert files(out) == half_swapped
    (kept,) = out.glob("unplaced_*")
    assert repr(str(kept)) in str(error.value)
    assert (manifest(kept)["run"], files(kept)[REPORT]) == ("new", "new")

    shutil.rmtree(out / LOCK)
    check_folder(out)
    assert files(out) == before
    save(out, "next")
    assert files(out)[REPORT] == "next"


def test_a_save_waits_for_a_live_run_and_then_goes_on(out, monkeypatch, caplog):
    with ExitStack() as other:
        assert other.enter_context(sole_access(other.enter_context(scratch_in(out))))
        monkeypatch.setattr("time.sleep", lambda _: other.close())
        save(out, "new")
    assert "Waiting up to 10 seconds" in caplog.text
    assert_whole(out, "new")


@pytest.mark.usefixtures("short_wait")
def test_a_run_that_is_late_to_clear_a_stale_lock_leaves_the_new_one(out):
    with scratch_in(out) as first, scratch_in(out) as second, sole_access(first):
        _release(out / LOCK, "an earlier holder")
        with sole_access(second) as locked:
            assert not locked


@pytest.mark.parametrize("other", ["host", "user"])
def test_a_live_run_that_cannot_be_seen_keeps_its_hidden_folder(out, monkeypatch, other):
    def unseen(process):
        raise psutil.NoSuchProcess(process.pid)

    with running(out, "far") as process:
        monkeypatch.setattr({"host": "socket.gethostname", "user": "psutil.Process.username"}[other], lambda *_: "x")
        monkeypatch.setattr(psutil.Process, "status", unseen)
        check_folder(out)
    assert process.returncode == 0
    assert_whole(out, "far")


@posix_only
def test_a_killed_run_has_ended_before_its_parent_collects_it(out):
    with running(out, "killed") as process:
        process.kill()
        while psutil.Process(process.pid).status() != psutil.STATUS_ZOMBIE:
            pass
        save(out, "new")
        assert_whole(out, "new")


@pytest.mark.parametrize("moved", [[], NAMES], ids=["while writing", "in the swap"])
def test_leftovers_of_the_second_release_block_nothing_and_lose_nothing(out, caplog, moved):
    hidden = out / ".cepip-0123456789ab"
    save(out, "earlier")
    before = files(out)
    save(hidden / "new", "killed")
    (hidden / "alive").touch()
    (out / ".cepip-lock").touch()
    for name in moved:
        (hidden / "old").mkdir(exist_ok=True)
        (out / name).rename(hidden / "old" / name)
    for name in moved[-1:]:
        (hidden / "new" / name).rename(out / name)
    check_folder(out)
    assert before.items() <= files(out).items()
    save(out, "new")
    assert [files(out)[name] for name in NAMES] == ["new"] * 3
    assert not caplog.records
    assert files(hidden / "new")[REPORT] == "killed"  # its run may be alive on another host


def test_files_that_cannot_be_put_back_are_left_for_the_next_run(out, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    save(out, "earlier")
    before = files(out)
    with monkeypatch.context() as patch:
        patch.setattr(Scratch, "move_in", lambda *_: [patch.setattr(Path, "rename", fail), fail()])
        with pytest.raises(OSError, match="Input/output"):
            save(out, "new")
    check_folder(out)
    assert files(out) == before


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
