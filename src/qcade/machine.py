"""What this process may really use, container limits included."""

import ctypes
import gc
import math
import os
import platform
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")


def _limits(*names: str) -> list[list[int]]:
    """The numbers in each cgroup file that sets a limit, from this process's group upwards."""
    membership = Path("/proc/self/cgroup")
    folders = {CGROUP}
    for line in membership.read_text().splitlines() if membership.exists() else []:
        group = Path(line.split(":", 2)[2].lstrip("/"))
        folders.update(CGROUP / part for part in (group, *group.parents))
    files = [folder / name for folder in folders for name in names]
    contents = [file.read_text().split() for file in files if file.exists()]
    return [[int(word) for word in words] for words in contents if words and words[0].isdigit()]


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [quota / period for quota, period in _limits("cpu.max")]
    quotas += [quota / 100_000 for (quota,) in _limits("cpu/cpu.cfs_quota_us")]
    return max(1, math.floor(min([cores or 1, *quotas])))


def thread_limit() -> int | None:
    """What OMP_NUM_THREADS allows, as clusters set it. Its first number is the outermost level."""
    first = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (int(first) or None) if first.isdecimal() else None


def memory_bytes() -> int:
    """Installed, not free, memory: settings must not depend on what else is running."""
    limits = [limit for (limit,) in _limits("memory.max", "memory/memory.limit_in_bytes")]
    if hasattr(psutil, "RLIMIT_AS"):  # ulimit -v, as clusters set it
        allowed, _ = psutil.Process().rlimit(psutil.RLIMIT_AS)
        if allowed > 0:
            limits.append(allowed - 2**31)  # PyTorch maps about 2 GB
    return int(min([psutil.virtual_memory().total, *limits]))


def tune_own_process() -> None:
    """For the command, before PyTorch loads. A program that imports qcade keeps its own ways."""
    # Imports make a million objects and no garbage, and the collector would keep walking them.
    gc.set_threshold(100_000)
    # A thread that spins for long takes the core from the one that it waits for, on a busy machine.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")


def reuse_freed_memory() -> None:
    """Keep glibc from returning each large tensor to the kernel, only to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 * 2**20)
        libc.mallopt(trim_threshold, 512 * 2**20)
