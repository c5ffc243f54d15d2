"""Whether a run fits in memory and on disk, decided before anything is allocated."""

import gc
import shutil
from dataclasses import replace
from pathlib import Path

import torch

from qcade import machine
from qcade.config.settings import MOST_STEPS, Settings
from qcade.errors import UsageError, notes
from qcade.nets.network import QNetwork
from qcade.replay.ring import row_bytes
from qcade.runs.checkpoint import SEGMENT_BYTES
from qcade.spec import Spec

USABLE_SHARE = 0.8
PRIORITY_BYTES = 9  # a row's leaf in the sum tree, and its share of the levels above
PROGRAM_BYTES = 400 * 2**20
GPU_SPARE_BYTES = 2**30  # for a batch's activations, and the workspaces of cuDNN and cuBLAS
COPIES_OF_WEIGHTS = 7  # online, target, gradients, two moments, and a checkpoint's copies


def size_text(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e8 else f"{count / 1e6:,.1f} MB"


class Needs:
    def __init__(self, spec: Spec, settings: Settings) -> None:
        with torch.device("meta"):
            network = QNetwork(spec, settings)
        self.weights = sum(tensor.nbytes for tensor in network.state_dict().values())
        self.row = row_bytes(spec, settings.members * network.state_size, settings.state_stride)
        if settings.prioritized or settings.window_start == "episode":
            self.row += PRIORITY_BYTES
        read = settings.window_rows if settings.window > 1 else 2
        stacked = sum(field.size + sum(field.sizes) for field in spec.fields) * settings.frame_stack
        # A block's observations, raw and then twice as floats.
        self.block = 9 * stacked * settings.windows_per_block * read
        self.rest = PROGRAM_BYTES + COPIES_OF_WEIGHTS * self.weights + self.block
        self.total = int(
            self.rest + min(settings.replay_size, settings.steps or MOST_STEPS) * self.row
        )


def fit_in_memory(settings: Settings, needs: Needs, asked_for: bool) -> Settings:
    """A replay that the user `asked_for` is refused if it is too large; a default one shrinks."""
    memory = machine.memory_bytes() * USABLE_SHARE
    rows = int((memory - needs.rest) / needs.row)
    if settings.replay_size <= rows:
        return settings
    if rows < settings.least_replay:
        raise UsageError(
            f"The network and its batches need {size_text(needs.rest)}, and {size_text(memory)} "
            "of memory is usable. Lower hidden, batch_size or frame_stack, or shrink the "
            "observations."
        )
    rows = max(settings.least_replay, int(f"{str(rows)[:2]:0<{len(str(rows))}}"))
    problem = (
        f"A replay of {settings.replay_size:,} rows needs "
        f"{size_text(settings.replay_size * needs.row)}, "
        f"and {size_text(memory - needs.rest)} of memory is usable."
    )
    if asked_for:
        raise UsageError(f"{problem} Use --replay-size {rows} or less.")
    notes.warning(f"{problem} Using {rows:,}.")
    return replace(settings, replay_size=rows)


def check_disk(settings: Settings, needs: Needs, folder: Path, used: int = 0) -> None:
    """`used` is what this run's files already take there."""
    steps = settings.steps or MOST_STEPS
    held = min(settings.replay_size, steps)
    # The previous checkpoint stays whole while the rows that replace its oldest are written.
    fresh = min(held, settings.checkpoint_every or held, max(0, steps - held))
    replay = (held + fresh) * needs.row + (
        SEGMENT_BYTES if fresh * needs.row > SEGMENT_BYTES else 0
    )
    peak = 11 * needs.weights + (replay if settings.checkpoint_replay else 0)
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    free = shutil.disk_usage(existing).free + used
    if peak > free:
        raise UsageError(
            f"Checkpoints need {size_text(peak)} at their peak, and {size_text(free)} is free "
            f"at {folder}. Free some space, or leave the replay out of them with "
            "--no-checkpoint-replay (checkpoint_replay = false)."
        )


def replay_device(settings: Settings, needs: Needs) -> str:
    if not settings.device.startswith("cuda"):
        return "cpu"
    # The driver counts as used whatever an earlier run left to the collector or to PyTorch's cache.
    gc.collect()
    torch.cuda.empty_cache()
    free, _ = torch.cuda.mem_get_info(settings.device)
    replay = settings.replay_size * needs.row
    working = COPIES_OF_WEIGHTS * needs.weights + needs.block + GPU_SPARE_BYTES
    if replay + working <= free:
        return settings.device
    notes.warning(
        f"The replay needs {size_text(replay)} and learning {size_text(working)}, but the GPU has "
        f"{size_text(free)} free. The replay stays on the host, which is slower. A lower "
        "replay_size may fit."
    )
    return "cpu"
