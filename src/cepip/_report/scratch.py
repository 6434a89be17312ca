"""The hidden folder in which a save is written, and how its files are swapped with those of the save before.

The hidden folder has `new`, for what is written, and during the swap `old`, for what is replaced. The manifest moves
last. So a swap is unfinished if `old` exists and `new` still has its manifest, and whoever finds it so can undo it.
"""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from .manifest import MANIFEST, not_ours, recorded_files


class Scratch:
    """One run's hidden folder. It is in the destination, so files get their permissions from there."""

    def __init__(self, folder: Path, run: str) -> None:
        self.folder, self.run = folder, run
        self.path = folder / f".cepip-{run}"
        self.new, self.old = self.path / "new", self.path / "old"
        # Held while the run lives. The system releases it however the run ends.
        self.alive = FileLock(self.path / "alive", timeout=0)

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
        if not (self.old.exists() and (self.new / MANIFEST).exists()):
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
        """Take back any swap, and delete the hidden folder."""
        self.alive.release()
        self.undo()
        shutil.rmtree(self.path, ignore_errors=True)  # the next run tries again

    def is_abandoned(self) -> bool:
        """Whether its run has ended. Another user's may be closed to us, and is then theirs to clear."""
        try:
            with self.alive:
                return True
        except (Timeout, PermissionError):
            return False


@contextmanager
def sole_access(folder: Path) -> Iterator[None]:
    """Wait until no other run is changing the folder, and clear up after those that were killed."""
    lock = folder / ".cepip-lock"
    with FileLock(lock), ExitStack() as stack:
        if os.name == "posix":  # on Windows, releasing a lock deletes its file
            stack.callback(lock.unlink)
        for path in list(folder.iterdir()):
            found = re.fullmatch(r"\.cepip-([0-9a-f]{12})", path.name)
            if found and path.is_dir() and (scratch := Scratch(folder, found[1])).is_abandoned():
                scratch.remove()
        yield


@contextmanager
def scratch_in(folder: Path) -> Iterator[Scratch]:
    """Yield a hidden folder, which other runs leave alone until this one ends."""
    scratch = Scratch(folder, secrets.token_hex(6))
    try:
        with sole_access(folder):
            # Not `tempfile`: on Windows, files keep the owner-only rights of its folders when they are moved out.
            scratch.new.mkdir(parents=True)
            scratch.alive.acquire()
        yield scratch
    finally:
        if scratch.path.exists():
            with sole_access(folder):
                scratch.remove()
