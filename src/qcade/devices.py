"""Choosing a device, and setting PyTorch up for it without leaving a trace."""

import contextlib
import os
import re
from collections.abc import Iterator

import torch

from qcade.config.settings import Settings
from qcade.errors import UsageError
from qcade.nets.fast_paths import cpu_has_bfloat16


def is_available(device: str) -> bool:
    kind, _, index = device.partition(":")
    if kind == "cuda":
        return torch.cuda.is_available() and int(index or 0) < torch.cuda.device_count()
    return kind == "cpu" or (kind == "mps" and torch.backends.mps.is_available())


def choose_device(name: str, worth_a_gpu: bool = True) -> str:
    name = name.strip().lower()
    if name == "auto":
        return "cuda" if worth_a_gpu and is_available("cuda") else "cpu"
    if not re.fullmatch(r"cpu|mps|cuda(:\d{1,4})?", name):
        raise UsageError(f"device must be auto, cpu, cuda, cuda:N or mps, not {name!r}.")
    if not is_available(name):
        raise UsageError(f"PyTorch finds no {name} device on this machine. Use --device cpu.")
    return name


def uses_bfloat16(settings: Settings) -> bool:
    """Without native support it is about 8 times slower than float32."""
    if settings.precision != "auto":
        return settings.precision == "bfloat16"
    if settings.device.startswith("cuda"):
        return torch.cuda.get_device_capability(settings.device)[0] >= 8
    return settings.device == "cpu" and settings.torso != "grid" and cpu_has_bfloat16()


@contextlib.contextmanager
def configured(device: str, threads: int | None, deterministic: bool = False) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        if threads:
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        if device.startswith("cuda"):
            undo.enter_context(torch.cuda.device(device))
            cudnn = torch.backends.cudnn
            undo.enter_context(
                cudnn.flags(True, benchmark=not deterministic, deterministic=deterministic)
            )
            if deterministic and not torch.are_deterministic_algorithms_enabled():
                os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
                torch.use_deterministic_algorithms(True, warn_only=True)
                undo.callback(torch.use_deterministic_algorithms, False)
        yield
