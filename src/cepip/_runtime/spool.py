"""Values that are set aside during a call: in memory while they are few, and then in a temporary file."""

import errno
import pickle
import shutil
import tempfile
import threading
import weakref
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil

from .memory import free_bytes

MEMORY_BYTES = 2**28


class Spool:
    """The file has no name, and is gone with this object or its process."""

    def __init__(self) -> None:
        self._in_memory, self._size = max(1, min(MEMORY_BYTES, free_bytes() // 6)), 0
        self._file, self._lock = tempfile.SpooledTemporaryFile(self._in_memory), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, _discard, self._file)

    def put(self, value: object) -> range:
        """Return a value's place. Raises `OSError` if there is no room for it."""
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        with self._lock:
            place = range(self._size, self._size + len(data))
            if place.stop > self._in_memory and place.stop > self._room:
                raise OSError(errno.ENOSPC, "No room in the temporary folder")
            self._file.seek(place.start)
            self._file.write(data)
            self._file.flush()
            self._size = place.stop
        return place

    def get(self, place: range) -> Any:
        """Read a value back."""
        with self._lock:
            self._file.seek(place.start)
            data = self._file.read(len(place))
        return pickle.loads(data)

    @cached_property
    def _room(self) -> int:
        return free_temporary_bytes() // 2


def free_temporary_bytes() -> int:
    """Return the room in the temporary folder, which on some systems is memory too."""
    folder = Path(tempfile.gettempdir()).resolve()
    mounts = {Path(disk.mountpoint): disk.fstype for disk in psutil.disk_partitions(all=True)}
    kind = next((mounts[path] for path in (folder, *folder.parents) if path in mounts), None)
    free = shutil.disk_usage(folder).free
    return min(free, free_bytes()) if kind == "tmpfs" else free


def _discard(file: Any) -> None:
    with suppress(OSError):  # closing tries again to write what a full disk refused
        file.close()
