"""Refusing work that cannot fit in memory."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from .errors import InputError

_PROC = Path("/proc/self")
_CGROUP_FILES = {
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
    "cgroup2": ("memory.max", "memory.current", ("active_file", "inactive_file", "slab_reclaimable")),
}
"""The limit, the usage, and the caches in `memory.stat` that the kernel drops before it kills. tmpfs is in none."""
_TOO_SMALL_TO_CHECK = 2**24


def free_bytes() -> int:
    """Return the memory that this process can still take: the least that the machine, its job and `ulimit` leave."""
    return max(0, min([psutil.virtual_memory().available, *_left_by_ulimit(), *_left_by_cgroups()]))


def check_fits(n_bytes: float, what: str, way_round: str) -> None:
    """Refuse at once what needs more than is free."""
    if n_bytes > _TOO_SMALL_TO_CHECK and n_bytes > (free := free_bytes()):
        raise InputError(
            f"{what} needs {n_bytes / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB are free. {way_round}"
        )


def _left_by_ulimit() -> Iterator[int]:
    if sys.platform == "linux":
        import resource

        used = psutil.Process().memory_info()
        for kind, size in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, used.data)):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                yield limit - size


def _left_by_cgroups() -> Iterator[int]:
    for version, folder in _cgroups():
        limit_file, usage_file, caches = _CGROUP_FILES[version]
        with suppress(OSError, ValueError):  # no memory controller here, or a limit of "max"
            limit, usage = (int((folder / name).read_text()) for name in (limit_file, usage_file))
            stat = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            # Version 1 also tells the limits of ancestors that a container cannot see.
            limit = min(limit, int(stat.get("hierarchical_memory_limit", limit)))
            yield limit - usage + sum(int(stat.get(name, 0)) for name in caches)


def _cgroups() -> Iterator[tuple[str, Path]]:
    """Yield the process's cgroups and their ancestors. SLURM limits a job some levels above its tasks."""
    with suppress(OSError, ValueError):
        own = {}
        for line in (_PROC / "cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
        for line in (_PROC / "mountinfo").read_text(errors="replace").splitlines():
            # A container may have only its own part of the tree mounted, from `root` down.
            (root, mount), (version, *_, options) = line.split()[3:5], line.partition(" - ")[2].split()
            has_memory = version == "cgroup2" or "memory" in options.split(",")
            if version in own and has_memory and own[version].is_relative_to(root):
                below = own[version].relative_to(root)
                yield from ((version, Path(mount, level)) for level in (below, *below.parents))
