"""Choosing a device, setting PyTorch up for it without leaving a trace, and naming its faults."""

import contextlib
import functools
import os
import re
import subprocess
from collections.abc import Iterator

import torch

from qcade.config.settings import Settings
from qcade.errors import RunError, UsageError, notes
from qcade.nets.fast_paths import cpu_has_bfloat16

_INSTALL = "https://pytorch.org/get-started/locally"
# PyTorch has a class for its CUDA allocator's failure alone. The driver, cuBLAS, cuDNN and mps
# say it in words.
_OUT_OF_MEMORY = re.compile(r"(CUDA|HIP|MPS) .*out of memory|_STATUS_\w*ALLOC(ATION)?_FAILED")


def nvidia_gpus() -> list[str]:
    """The names of the GPUs that NVIDIA's driver sees, whatever PyTorch does."""
    try:
        listing = subprocess.check_output(
            ["nvidia-smi", "-L"], stderr=subprocess.DEVNULL, timeout=10, errors="replace"
        )
    except (OSError, subprocess.SubprocessError):
        return []
    lines = [line for line in listing.splitlines() if line.startswith("GPU")]
    return [line.partition(": ")[2].partition(" (UUID")[0] for line in lines]


def _why_no_cuda() -> str | None:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if hidden or not (gpus := nvidia_gpus()):
        return None
    if torch.version.cuda is None:
        return (
            f"This machine has a GPU ({gpus[0]}), but PyTorch {torch.__version__} is a CPU-only "
            f"build, which is what pip gives on Windows. Install a CUDA build from {_INSTALL}."
        )
    return (
        f"This machine has a GPU ({gpus[0]}), but PyTorch cannot start CUDA {torch.version.cuda} "
        f"on it. Update NVIDIA's driver, or install a build for an older CUDA from {_INSTALL}."
    )


def _why_unsupported(index: int) -> str | None:
    """Asks without running a kernel, since a CUDA context takes memory that a CPU run would hold.

    Machine code (sm) runs on later GPUs of its own generation, and PTX (compute) on all later.
    """
    own = torch.cuda.get_device_capability(index)
    found = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    built = [(kind, (int(major), int(minor))) for kind, major, minor in found]
    if not built or any(x <= own and (kind == "compute" or x[0] == own[0]) for kind, x in built):
        return None
    age = "an older" if all(x > own for _, x in built) else "a newer"
    return (
        f"PyTorch {torch.__version__} has no kernels for this GPU "
        f"({torch.cuda.get_device_name(index)}, compute capability {own[0]}.{own[1]}). "
        f"Install a build for {age} CUDA from {_INSTALL}."
    )


def cuda_problem(index: int = 0) -> str | None:
    """Why a GPU that is in this machine cannot be used, and the remedy."""
    if not torch.cuda.is_available():
        return _why_no_cuda()
    return _why_unsupported(index) if index < torch.cuda.device_count() else None


def _index(device: str) -> int:
    return int(device.partition(":")[2] or 0)


def is_available(device: str) -> bool:
    if device.startswith("cuda"):
        present = torch.cuda.is_available() and _index(device) < torch.cuda.device_count()
        return present and not _why_unsupported(_index(device))
    return device == "cpu" or (device == "mps" and torch.backends.mps.is_available())


@functools.cache
def _note_unused_gpu() -> None:
    """Once in a process, however many runs or trials choose a device."""
    if problem := cuda_problem():
        notes.warning(f"{problem} Until then, qcade uses the CPU.")


def choose_device(name: str, worth_a_gpu: bool = True) -> str:
    name = name.strip().lower()
    if name == "auto":
        if worth_a_gpu and is_available("cuda"):
            return "cuda"
        if worth_a_gpu:
            _note_unused_gpu()
        return "cpu"
    if not re.fullmatch(r"cpu|mps|cuda(:\d{1,4})?", name):
        raise UsageError(f"device must be auto, cpu, cuda, cuda:N or mps, not {name!r}.")
    if is_available(name):
        return name
    if name != "mps" and (problem := cuda_problem(_index(name))):
        raise UsageError(f"{problem} Or use --device cpu.")
    raise UsageError(f"PyTorch finds no {name} device on this machine. Use --device cpu.")


def uses_bfloat16(settings: Settings) -> bool:
    """Without native support it is about 8 times slower than float32."""
    if settings.precision != "auto":
        return settings.precision == "bfloat16"
    if settings.device.startswith("cuda"):
        return torch.cuda.get_device_capability(settings.device)[0] >= 8
    return settings.device == "cpu" and settings.torso != "grid" and cpu_has_bfloat16()


def memory_problem(error: RuntimeError) -> str | None:
    """The cause and the remedy, if `error` is a GPU's lack of memory."""
    in_words = not isinstance(error, RunError) and _OUT_OF_MEMORY.search(str(error))
    if not (in_words or isinstance(error, torch.OutOfMemoryError)):
        return None
    return (
        "The GPU ran out of memory. Close other programs that use it, or use --device cpu. "
        "A new run needs less with a lower batch_size, block_windows or replay_size."
    )


@contextlib.contextmanager
def explaining_faults() -> Iterator[None]:
    """Turns the errors of a GPU that the user can remedy into sentences."""
    try:
        yield
    except RuntimeError as error:
        if problem := memory_problem(error):
            raise RunError(f"{problem} Whatever was saved before is whole.") from None
        if "no kernel image" in str(error):
            raise UsageError(
                f"PyTorch {torch.__version__} has no kernels for this GPU. Install a build that "
                f"has from {_INSTALL}, or use --device cpu."
            ) from None
        raise


@contextlib.contextmanager
def configured(device: str, threads: int | None, deterministic: bool = False) -> Iterator[None]:
    with explaining_faults(), contextlib.ExitStack() as undo:
        if threads:
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        if device.startswith("cuda"):
            undo.enter_context(torch.cuda.device(device))
            # Not cudnn.flags, which turns TF32 on, and raises once fp32_precision has been set.
            cudnn = torch.backends.cudnn
            exact = deterministic or cudnn.deterministic
            for flag, value in (("benchmark", not exact), ("deterministic", exact)):
                undo.callback(setattr, cudnn, flag, getattr(cudnn, flag))
                setattr(cudnn, flag, value)
            if deterministic and not torch.are_deterministic_algorithms_enabled():
                os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
                torch.use_deterministic_algorithms(True, warn_only=True)
                undo.callback(torch.use_deterministic_algorithms, False)
        yield
