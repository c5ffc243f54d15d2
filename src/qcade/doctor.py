"""What this machine has, and whether training works on it."""

import functools
import importlib.util
import platform
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch

import qcade
from qcade import api, devices, machine
from qcade.runs.folder import Folder
from qcade.runs.model import Model
from qcade.training.checkup import collecting_warnings
from qcade.training.resources import size_text

_PACKAGES = ("torch", "numpy", "gymnasium", "ale-py")
# The modules that each extra installs.
EXTRAS = {
    "mario": ["gym_super_mario_bros"], "minatar": ["minatar"], "popgym": ["popgym"],
    "watch": ["aiohttp"], "video": ["av", "PIL"], "report": ["matplotlib"],
    "export": ["onnx", "onnxruntime", "onnxscript"], "ray": ["ray"], "tensorboard": ["tensorboard"],
    "pettingzoo": ["pettingzoo"], "datasets": ["minari", "h5py", "PIL"],
}  # fmt: skip
# Convolutions, a frame stack and priorities, in a second or two on any device.
_SHORT_RUN: dict[str, Any] = dict(
    steps=320, num_envs=4, workers=0, learning_starts=64, steps_per_update=8, batch_size=16,
    hidden=[16], torso="small", frame_stack=2, prioritized=True, curiosity=0, window=4,
    replay_size=256, log_every=160, eval_episodes=0, deterministic=True,
)  # fmt: skip
TIMED_GAMES = ("CartPole-v1", "Pong")
TIMED_SECONDS = 3.0


class _Dots(gymnasium.Env[Any, Any]):
    """A random picture, which pays for action 1 when it is bright."""

    observation_space = gymnasium.spaces.Box(0, 255, (20, 20), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def _draw(self) -> Any:
        self.picture = self.np_random.integers(256, size=(20, 20), dtype=np.uint8)
        return self.picture

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self._draw(), {}

    def step(self, action: Any) -> Any:
        reward = float(action == (self.picture.mean() > 127))
        return self._draw(), reward, self.np_random.random() < 0.1, False, {}


@dataclass
class Findings:
    machine: dict[str, Any]
    device: str
    checks: dict[str, str] = field(default_factory=dict)  # each starts with ok, skipped or failed
    steps_per_second: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not any(result.startswith("failed") for result in self.checks.values())


def _devices() -> dict[str, str]:
    found = {"cpu": f"{platform.machine()}, {torch.backends.cpu.get_cpu_capability()}"}
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        gpu = torch.cuda.get_device_properties(index)
        found[f"cuda:{index}"] = (
            f"{gpu.name}, compute capability {gpu.major}.{gpu.minor}, {size_text(gpu.total_memory)}"
        )
    return found | ({"mps": "Apple's GPU"} if devices.is_available("mps") else {})


def describe_machine() -> dict[str, Any]:
    versions = {"qcade": qcade.__version__, "python": platform.python_version()}
    versions |= {name: metadata.version(name) for name in _PACKAGES}
    return {
        "system": platform.platform(),
        "versions": versions | ({"cuda": torch.version.cuda} if torch.version.cuda else {}),
        "cores": machine.usable_cores(),
        "memory_bytes": machine.memory_bytes(),
        "devices": _devices(),
        "extras": {name: all(map(importlib.util.find_spec, x)) for name, x in EXTRAS.items()},
        "box2d": bool(importlib.util.find_spec("Box2D")),
    }


class _Checks:
    """Each returns its result, or raises."""

    def __init__(self, findings: Findings, folder: Path) -> None:
        self.findings, self.folder, self.device = findings, folder, findings.device

    def _train(self, name: str, **changes: Any) -> api.Run:
        settings = _SHORT_RUN | changes
        return api.train(_Dots, out=self.folder / name, device=self.device, **settings)

    def _against_straight(self, run: api.Run) -> str:
        ours, theirs = (
            Model.read(Folder(path).model).weights for path in (run.path, self.folder / "straight")
        )
        if all(torch.equal(x, theirs[name]) for name, x in ours.items()):
            return f"ok: the same weights after {run.updates} updates"
        gap = float(torch.stack([(x - theirs[name]).abs().max() for name, x in ours.items()]).max())
        return f"failed: the weights differ by up to {gap:.2g} after {run.updates} updates"

    def training(self) -> str:
        run = self._train("straight")
        return f"ok: {run.updates} updates" if run.updates else "failed: no update ran"

    def capture(self) -> str:
        if not self.device.startswith("cuda"):
            return "skipped: only CUDA captures graphs"
        if any("capture failed" in warning for warning in self.findings.warnings):
            return "failed: no graph could be captured"
        return self._against_straight(self._train("eager", capture=False))

    def resume(self) -> str:
        stopped = self._train("resumed", on_metrics=lambda row: not row["updates"])
        return self._against_straight(api.resume(stopped.path, env=_Dots))

    def speed(self, game: str, device: str) -> str:
        """While learning, without start-up. The clock starts at the first row after an update."""
        rows = []

        def goes_on(row: dict[str, Any]) -> bool:
            if row["updates"]:
                rows.append(row)
            return len(rows) < 2 or row["seconds"] - rows[0]["seconds"] < TIMED_SECONDS

        run = api.train(
            game, out=self.folder / game, device=device, on_metrics=goes_on, log_every=256,
            learning_starts=512, replay_size=20_000, eval_episodes=0, checkpoint_replay=False,
        )  # fmt: skip
        steps, seconds = (rows[-1][key] - rows[0][key] for key in ("step", "train_seconds"))
        self.findings.steps_per_second[game] = steps / seconds
        used = Folder(run.path).read_settings().device
        return f"ok: {steps / seconds:,.0f} steps per second while learning on {used}"


def examine(device: str = "auto") -> Findings:
    """A check that fails is a finding, and the others still run."""
    with collecting_warnings() as warnings, tempfile.TemporaryDirectory() as folder:
        best = devices.choose_device(device)
        findings = Findings(describe_machine(), best, warnings=warnings)
        checks = _Checks(findings, Path(folder))
        steps: dict[str, Callable[[], str]] = {
            "training": checks.training,
            "captured equals eager": checks.capture,
            "resumed equals straight": checks.resume,
            **{game: functools.partial(checks.speed, game, device) for game in TIMED_GAMES},
        }
        for name, check in steps.items():
            try:
                findings.checks[name] = check()
            except Exception as error:
                findings.checks[name] = f"failed: {type(error).__name__}: {error}"
    return findings
