"""The CPUs and memory available to this process, including container limits."""

import os
from collections.abc import Iterator
from pathlib import Path


def count_usable_cpus(root: Path = Path("/")) -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _find_cgroups(root, "cpu"):
        quota = _read_integers(group / "cpu.max") or _read_integers(
            group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"
        )
        if len(quota) == 2:
            count = min(count, max(1, quota[0] // quota[1]))
    return count


def get_usable_memory_bytes(root: Path = Path("/")) -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _find_cgroups(root, "memory"):
        limits += _read_integers(group / "memory.max", group / "memory.limit_in_bytes")
    return min(limits)


def _find_cgroups(root: Path, controller: str) -> Iterator[Path]:
    """Yield this process's cgroup (v1 or v2) and its ancestors, any of which can set the effective limit."""
    for line in _read_tokens(root / "proc/self/cgroup"):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            group = Path(path.lstrip("/"))
            yield from (mount / ancestor for ancestor in (group, *group.parents))


def _read_integers(*files: Path) -> list[int]:
    """Return the integers in `files`, skipping `max` and `-1`, which mean no limit."""
    return [int(token) for file in files for token in _read_tokens(file) if token.isdigit()]


def _read_tokens(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []
