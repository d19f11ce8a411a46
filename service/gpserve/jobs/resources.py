"""The memory and BLAS threads available to this process, which may be less than the machine's."""

import ctypes
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from threadpoolctl import ThreadpoolController

if sys.platform != "win32":
    import resource

# The `mallopt` parameter of that name in glibc's malloc.h.
_M_ARENA_MAX = -8


def get_memory_limit(root: Path = Path("/")) -> int:
    """Return the minimum, in bytes, of physical memory, resource limits and cgroup limits."""
    limits = [psutil.virtual_memory().total]
    if sys.platform != "win32":
        limits += [resource.getrlimit(r)[0] for r in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for path in _find_cgroup_limit_files(root):
        with suppress(OSError, ValueError):  # The file is absent, or contains "max".
            limits.append(int(path.read_text()))
    return min(limit for limit in limits if limit > 0)


def limit_malloc_arenas() -> None:
    """glibc reserves 64 MiB of address space for each thread's arena, exhausting `ulimit -v`."""
    if sys.platform == "linux":
        address_space_limit, _ = resource.getrlimit(resource.RLIMIT_AS)
        if address_space_limit != resource.RLIM_INFINITY:
            with suppress(AttributeError):  # The C library is not glibc.
                ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _find_cgroup_limit_files(root: Path) -> list[Path]:
    """Return the memory limit files of this process's cgroups and their ancestors, v1 and v2."""
    membership_path = root / "proc/self/cgroup"
    paths = []
    for line in membership_path.read_text().splitlines() if membership_path.exists() else ():
        _, controllers, cgroup_name = line.split(":", 2)
        if controllers in ("", "memory"):
            file_name = "memory.limit_in_bytes" if controllers else "memory.max"
            cgroup = Path(cgroup_name.lstrip("/"))
            mount_point = root / "sys/fs/cgroup" / controllers
            paths += [mount_point / group / file_name for group in (cgroup, *cgroup.parents)]
    return paths


class BlasController:
    """Sets the thread count of the BLAS libraries loaded so far, up to their initial count."""

    def __init__(self) -> None:
        libraries = ThreadpoolController().select(user_api="blas").lib_controllers
        self._initial_thread_counts = [(library, library.num_threads) for library in libraries]

    def limit_threads(self, thread_count: int) -> None:
        for library, initial_count in self._initial_thread_counts:
            library.set_num_threads(min(thread_count, initial_count))
