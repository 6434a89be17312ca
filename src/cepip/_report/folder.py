"""Filling a folder all at once, without replacing anything that is not ours."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from .._runtime.errors import InputError, listing
from .manifest import MANIFEST, checksum, left_over, not_ours, recorded_files, write_manifest
from .scratch import LOCK, Scratch, scratch_in, sole_access

REPORT, WORKBOOK = "00_report.html", "02_tables.xlsx"


class Names:
    """Turns labels into names for files or sheets that stay distinct, whatever the letter case."""

    def __init__(self, length: int) -> None:
        self._length, self._taken = length, set[str]()

    def __call__(self, label: str) -> str:
        name = stem = re.sub(r"[^\w.-]+", "_", label).strip("._")[: self._length] or "_"
        number = 1
        while name.casefold() in self._taken:
            number += 1
            name = f"{stem[: self._length - len(str(number)) - 1]}_{number}"
        self._taken.add(name.casefold())
        return name


def check_folder(folder: str | os.PathLike[str], extra_files: Iterable[str] = ()) -> Path:
    """Refuse a folder that a save, with these further files, could not go into. Returns it with `~` expanded."""
    try:
        path = Path(folder).expanduser()
        missing = _missing_folders(real := path.resolve())
        nearest = missing[-1].parent if missing else real
        if not nearest.is_dir():
            raise InputError(f"{str(nearest)!r} is a file. Name a folder to save into.")
        if missing:
            _try_to_make(nearest, real.relative_to(nearest))
            return path
        with scratch_in(real) as scratch, sole_access(scratch) as locked:
            if locked:  # otherwise the files may be half swapped, and the save itself will check them
                _check_ours(real, [REPORT, MANIFEST, WORKBOOK, *extra_files], recorded_files(real))
    except _Conflict as conflict:
        raise InputError(
            f"Cannot save into {os.fspath(folder)!r}: {conflict}. Move it, or use another folder."
        ) from None
    except (OSError, RuntimeError) as error:  # the latter for an unknown `~user`, or a loop of links
        raise InputError(f"Cannot save into {os.fspath(folder)!r}: {_cause(error)}. Use another folder.") from error
    return path


def last_save(folder: Path) -> str:
    """Return what identifies the save that a folder holds now. It is empty if there is none."""
    return checksum(folder / MANIFEST) or ""


@contextmanager
def staged(folder: Path, settings: Mapping[str, Any], replaces: str | None = None) -> Iterator[Path]:
    """Yield a scratch folder, whose files go into `folder` once all are written, or else into a visible subfolder.

    `replaces` is the folder's `last_save` when the work began; by default, now. Any save since then is left in place.
    """
    folder = folder.resolve()
    replaces = last_save(folder) if replaces is None else replaces
    with _made(folder), scratch_in(folder) as scratch:
        yield scratch.new
        with sole_access(scratch) as locked:
            write_manifest(scratch.new, settings, left_over(folder, scratch.new))
            try:
                if not locked:
                    raise _Conflict(
                        "another run is saving there, or was killed while saving, perhaps on another host. "
                        f"If no run is saving there now, delete {str(folder / LOCK)!r} and save again"
                    )
                _swap(scratch, replaces)
            except (_Conflict, OSError) as error:
                raise InputError(
                    f"Cannot save into {str(folder)!r}: {_cause(error)}. "
                    f"The new results are kept in {str(scratch.keep())!r}."
                ) from error
            finally:
                scratch.undo()  # after Ctrl-C, before another run can look


@contextmanager
def whole_or_absent(folder: Path) -> Iterator[None]:
    """Remove the files that some work has added to the scratch folder, if it fails."""
    before = set(folder.iterdir())
    try:
        yield
    except Exception:
        for path in set(folder.iterdir()) - before:
            path.unlink()
        raise


class _Conflict(Exception):
    """The folder holds something that a save may not replace, or another run's lock."""


def _cause(error: Exception) -> str:
    return (getattr(error, "strerror", None) or str(error)).rstrip(".")


def _check_ours(folder: Path, names: Iterable[str], recorded: Mapping[str, str]) -> None:
    if foreign := not_ours(folder, names, recorded):
        raise _Conflict(
            f"{listing(foreign, 3)} would be replaced, but cepip did not write it, or it has been changed since"
        )


def _swap(scratch: Scratch, replaces: str) -> None:
    # The report goes out first and comes in last, so it is never there without its files.
    names = sorted(path.name for path in scratch.new.iterdir() if path.name != MANIFEST)
    recorded = recorded_files(scratch.folder)
    if recorded.get(MANIFEST, replaces) != replaces:
        raise _Conflict("another run has saved there in the meantime")
    _check_ours(scratch.folder, [MANIFEST, *names], recorded)
    scratch.set_aside(names)
    _check_ours(scratch.old, names, recorded)  # again, now that no edit can reach them
    _check_ours(scratch.folder, [MANIFEST], recorded)
    scratch.move_in(names[::-1])


def _missing_folders(folder: Path) -> list[Path]:
    """Return the folder and its parents as far as they do not exist, innermost first."""
    return list(takewhile(lambda path: path != path.parent and not path.exists(), [folder, *folder.parents]))


def _try_to_make(parent: Path, below: Path) -> None:
    """Try it under another name, since removing the real folder could pull it from under another run."""
    trial = parent / f".cepip-trial-{secrets.token_hex(6)}"
    trial.mkdir()
    try:
        (trial / below).mkdir(parents=True)
    finally:
        shutil.rmtree(trial)


@contextmanager
def _made(folder: Path) -> Iterator[None]:
    """Make a folder and its parents, and afterwards remove those of them that have stayed empty."""
    missing = _missing_folders(folder)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for path in missing:
                path.rmdir()
