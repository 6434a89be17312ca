"""Filling a folder all at once, without replacing anything that is not ours."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .._core.errors import InputError, listing

MANIFEST = "01_settings.json"
"""Has the settings, and the checksums by which a later save knows which files are ours."""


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


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def our_files(folder: Path) -> set[str]:
    """Return the files that an earlier save wrote, and that nobody has changed since."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{str(folder)!r} is a file. Name a folder to save into.")
    if not (folder / MANIFEST).exists():
        return set()
    try:
        checksums = dict(json.loads((folder / MANIFEST).read_bytes())["cepip_files"])
    except (ValueError, KeyError, TypeError, IsADirectoryError):
        raise _not_ours(folder, [MANIFEST]) from None
    listed = [path for path in folder.iterdir() if path.name in checksums and path.is_file() and not path.is_symlink()]
    return {MANIFEST, *(path.name for path in listed if _checksum(path) == checksums[path.name])}


def _not_ours(folder: Path, names: list[str]) -> InputError:
    return InputError(
        f"{listing(names, 3)} in {str(folder)!r} would be replaced, but cepip did not write it, or it has been "
        "changed since. Move it, or save into another folder."
    )


@contextmanager
def staged(folder: Path, settings: dict[str, Any]) -> Iterator[Path]:
    """Yield a scratch folder. Its files replace those of an earlier save only once all are written."""
    ours = our_files(folder)
    is_new = not folder.exists()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent if is_new else folder, prefix=".cepip-") as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        new.mkdir()
        yield new
        checksums = {path.name: _checksum(path) for path in sorted(new.iterdir())}
        manifest = json.dumps(settings | {"cepip_files": checksums}, indent=1, ensure_ascii=False)
        (new / MANIFEST).write_text(manifest, "utf-8")
        if is_new:
            new.rename(folder)
            return
        if foreign := [
            name
            for name in checksums
            if name not in ours and ((folder / name).exists() or (folder / name).is_symlink())
        ]:
            raise _not_ours(folder, foreign)
        old.mkdir()
        _move_all(
            [(folder / name, old / name) for name in ours] + [(path, folder / path.name) for path in new.iterdir()]
        )


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    done = []
    try:
        for source, target in moves:
            source.rename(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.rename(source)
        raise
