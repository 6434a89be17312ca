"""The file with the settings, and with the checksums by which a later save knows which files are ours."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

MANIFEST = "01_settings.json"


def checksum(path: Path) -> str | None:
    """Return a file's checksum. A link or a folder has none, and so is never ours."""
    if path.is_symlink() or not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _as_json(content: object) -> bytes:
    return json.dumps(content, indent=1, ensure_ascii=False).encode()


def write_manifest(folder: Path, settings: Mapping[str, Any], left_over: Mapping[str, str]) -> None:
    """Record the folder's files as one save, and those of earlier saves that will lie beside them."""
    content = {
        **settings,
        "saved": datetime.now(UTC).isoformat(),
        "cepip_files": {path.name: checksum(path) for path in sorted(folder.iterdir())},
        "left_from_earlier_saves": dict(left_over),
    }
    (folder / MANIFEST).write_bytes(_as_json(content | {"checksum": hashlib.sha256(_as_json(content)).hexdigest()}))


def recorded_files(folder: Path) -> dict[str, str]:
    """Return the checksums of all that saves wrote, the manifest too. One that was edited vouches for nothing."""
    if (own := checksum(folder / MANIFEST)) is None:
        return {}
    try:
        content = dict(json.loads((folder / MANIFEST).read_bytes()))
        if content.keys() <= {"settings", "versions", "statuses", "cepip_files"}:  # release 0.1.0 did not sign it
            return dict(content["cepip_files"]) | {MANIFEST: own}
        if content.pop("checksum") != hashlib.sha256(_as_json(content)).hexdigest():
            return {}
    except (ValueError, KeyError, TypeError):
        return {}
    return content["left_from_earlier_saves"] | content["cepip_files"] | {MANIFEST: own}


def not_ours(folder: Path, names: Iterable[str], recorded: Mapping[str, str]) -> list[str]:
    """Return the names that are taken by something other than a recorded file, as it was written."""
    # Some file systems find a file by its name in another letter case.
    ours = {(name.casefold(), value) for name, value in recorded.items()}
    taken = (name for name in names if os.path.lexists(folder / name))
    return sorted(name for name in taken if (name.casefold(), checksum(folder / name)) not in ours)


def left_over(folder: Path, new: Path) -> dict[str, str]:
    """Return the recorded files of a folder that those in `new` will not replace."""
    recorded = recorded_files(folder)
    names = sorted(path.name for path in folder.iterdir() if path.name in recorded and path.name != MANIFEST)
    return {name: recorded[name] for name in names if not (new / name).exists()}
