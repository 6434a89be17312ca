"""The hidden folder in which a save is written, and how its files are swapped with those of the save before.

The hidden folder has `new`, for what is written, and during the swap `old`, for what is replaced. The manifest moves
last. So a swap is unfinished if `old` exists and `new` still has its manifest, and whoever finds it so can undo it.

Runs take turns without `flock`, which NFS and Lustre may lack. The lock is a folder with one entry, which names its
holder. A run takes it by renaming such a folder into place, which fails while another's is there.
"""

import hashlib
import os
import re
import secrets
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from .._pipeline.messages import logger
from .manifest import MANIFEST, not_ours, recorded_files

LOCK = ".cepip-saving"
_WAIT_SECONDS = 10
# Release 0.2.0 did not name the process.
_HIDDEN = re.compile(r"\.cepip-(?P<run>[0-9a-f]{12})(-(?P<pid>\d+)-(?P<host>[0-9a-f]{12}))?")


class Scratch:
    """One run's hidden folder. It is in the destination, so files get their permissions from there."""

    def __init__(self, path: Path, run: str) -> None:
        self.path, self.folder, self.run = path, path.parent, run
        self.new, self.old = path / "new", path / "old"

    def is_half_swapped(self) -> bool:
        """Whether a swap has started, and has been neither finished nor taken back."""
        return self.old.exists() and (self.new / MANIFEST).exists()

    def set_aside(self, names: list[str]) -> None:
        """Start the swap, by moving the files that will be replaced out of the folder."""
        self.old.mkdir()
        for name in names:
            if os.path.lexists(self.folder / name):
                (self.folder / name).rename(self.old / name)

    def move_in(self, names: list[str]) -> None:
        """Finish the swap."""
        for name in names:
            if os.path.lexists(self.folder / name):  # on POSIX, `rename` would replace it
                raise FileExistsError(f"{name!r} has just been written by something else")
            (self.new / name).rename(self.folder / name)
        (self.new / MANIFEST).replace(self.folder / MANIFEST)

    def undo(self) -> None:
        """Take back an unfinished swap. This too may be cut short, and run again."""
        if not self.is_half_swapped():
            return
        written = recorded_files(self.new)
        moved = [path.name for path in self.folder.iterdir() if path.name in written]
        moved = [name for name in moved if not (self.new / name).exists()]
        for name in set(moved) - set(not_ours(self.folder, moved, written)):
            (self.folder / name).rename(self.new / name)
        for path in list(self.old.iterdir()):
            if not os.path.lexists(self.folder / path.name):
                path.rename(self.folder / path.name)
        if any(self.old.iterdir()):  # the user's files have taken their places
            self.old.rename(self.folder / f"earlier_{self.run}")
        else:
            self.old.rmdir()

    def keep(self) -> Path:
        """Take back any swap, and move what was written to a visible folder."""
        self.undo()
        return self.new.rename(self.folder / f"unplaced_{self.run}")

    def remove(self) -> None:
        """Delete the hidden folder, unless it holds files that have yet to be put back."""
        if not self.is_half_swapped():
            shutil.rmtree(self.path, ignore_errors=True)  # the next run tries again


@contextmanager
def scratch_in(folder: Path) -> Iterator[Scratch]:
    """Yield a hidden folder, which other runs leave alone until this process ends."""
    run = secrets.token_hex(6)
    scratch = Scratch(folder / f".cepip-{run}-{os.getpid()}-{_host()}", run)
    try:
        # Not `tempfile`: on Windows, files keep the owner-only rights of its folders when they are moved out.
        scratch.new.mkdir(parents=True)
        yield scratch
    finally:
        scratch.remove()


@contextmanager
def sole_access(scratch: Scratch) -> Iterator[bool]:
    """Yield whether the lock could be had. If so, clear up first after the runs that were killed."""
    lock = scratch.folder / LOCK
    try:
        if locked := _acquire(lock, scratch.path):
            _clear_up(scratch.folder)
        yield locked
    finally:
        _release(lock, scratch.path.name)


def _acquire(lock: Path, hidden: Path) -> bool:
    (hidden / "lock" / hidden.name).mkdir(parents=True)
    for attempt in range(10 * _WAIT_SECONDS):
        with suppress(OSError):
            for holder in lock.iterdir():
                if _has_ended(holder.name):
                    _release(lock, holder.name)
            lock.rmdir()  # only if it is empty; Windows would not rename over it
        with suppress(OSError):
            (hidden / "lock").rename(lock)
        if os.path.lexists(lock / hidden.name):  # NFS may report a failure for a rename that it has made
            return True
        if attempt == 0:
            logger.warning("Waiting up to %d seconds for another run, which holds %r.", _WAIT_SECONDS, str(lock))
        time.sleep(0.1)
    return False


def _release(lock: Path, holder: str) -> None:
    """Remove the lock if it is this holder's. Neither step can touch one that another run has taken since."""
    with suppress(OSError):
        (lock / holder).rmdir()
        lock.rmdir()


def _clear_up(folder: Path) -> None:
    for path in list(folder.iterdir()):
        if found := _HIDDEN.fullmatch(path.name):
            scratch = Scratch(path, found["run"])
            with suppress(PermissionError):  # another user's may be closed to us, and is then theirs to clear
                scratch.undo()  # whatever its host: a run that was still swapping would hold the lock
                if _has_ended(path.name):
                    scratch.remove()


def _host() -> str:
    """Identify the processes that this one can see. Those of other containers, or other users, may be hidden."""
    namespace = Path("/proc/self/ns/pid")
    seen_from = socket.gethostname(), namespace.exists() and namespace.stat().st_ino, psutil.Process().username()
    return hashlib.sha256(repr(seen_from).encode()).hexdigest()[:12]


def _has_ended(name: str) -> bool:
    """Whether the run of this hidden folder is known to have ended. One that cannot be seen may be alive."""
    found = _HIDDEN.fullmatch(name)
    if not found or found["host"] != _host():
        return False
    try:
        return bool(psutil.Process(int(found["pid"])).status() == psutil.STATUS_ZOMBIE)
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
