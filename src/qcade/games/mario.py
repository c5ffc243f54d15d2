"""Super Mario Bros. from pixels, alike on gym-super-mario-bros 7 and 9."""

import contextlib
import io
import re
from importlib.metadata import version
from typing import Any

import cv2
import gymnasium
import numpy as np

from qcade.config.values import choice, number
from qcade.errors import UsageError, import_extra
from qcade.games.atari import FRAMES_PER_SECOND, resized, screen_size, stickiness
from qcade.state import Array

_BITS = {"NOOP": 0, "A": 1, "B": 2, "up": 16, "down": 32, "left": 64, "right": 128}
_RIGHT = ["NOOP", "right", "right+A", "right+B", "right+A+B"]
_SIMPLE = [*_RIGHT, "A", "left"]
ACTION_SETS = {
    "right": _RIGHT,
    "simple": _SIMPLE,
    "complex": [*_SIMPLE, "left+A", "left+B", "left+A+B", "down", "up"],
}
FASTEST_PIXELS_PER_FRAME = 5


class _IntRam:
    """Version 7 does arithmetic on the bytes of RAM, which overflows in NumPy 2."""

    def __init__(self, ram: Array) -> None:
        self.ram = ram

    def __getitem__(self, index: Any) -> Any:
        return self.ram[index].tolist()

    def __setitem__(self, index: Any, value: Any) -> None:
        self.ram[index] = value


def _console(level: tuple[int, int] | None) -> Any:
    with contextlib.redirect_stderr(io.StringIO()):  # the old gym prints a notice in every worker
        game = import_extra("gym_super_mario_bros", "mario").SuperMarioBrosEnv
    if int(version("gym-super-mario-bros").partition(".")[0]) >= 8:
        return game(target=level)
    rom = import_extra("nes_py._rom", "mario").ROM
    rom.prg_rom_size = property(lambda self: 16 * int(self.header[4]))
    rom.chr_rom_size = property(lambda self: 8 * int(self.header[5]))
    fixed = type("Console", (game,), {"_ram_buffer": lambda self: _IntRam(game._ram_buffer(self))})
    return fixed(target=level)


class Mario(gymnasium.Env[Array, int]):
    """The reward comes from `info`, since the package's own differs between its versions."""

    qcade_family = "mario"
    qcade_games = ("Mario",)

    def __init__(
        self,
        level: str | None = None,
        actions: str = "right",
        reward: str = "progress",
        screen: Any = 84,
        frame_skip: int = 4,
        noop_max: int = 30,
        render_mode: str = "rgb_array",
        sticky: float = 0.0,
        patience: int = 0,
        least_speed: int = 0,
    ) -> None:
        """After `patience` frames in which Mario gets no further than `least_speed` pixels a
        second would take him, the episode is truncated."""
        if level is not None and not re.fullmatch("[1-8]-[1-4]", str(level)):
            raise UsageError(f"level must be a world and a stage from 1-1 to 8-4, not {level!r}.")
        self.names = ACTION_SETS[choice("actions", actions, tuple(ACTION_SETS))]
        self.buttons = [sum(_BITS[button] for button in name.split("+")) for name in self.names]
        self.pays = choice("reward", reward, ("progress", "score"))
        self.size, self.render_mode = screen_size(screen), render_mode
        self.frame_skip = number("frame_skip", frame_skip, int, 1, 100)
        self.noop_max = number("noop_max", noop_max, int, 0, 1000)
        self.sticky, self.patience = stickiness(sticky), number("patience", patience)
        self.least_gain = number("least_speed", least_speed) * self.patience // FRAMES_PER_SECOND
        pace = FRAMES_PER_SECOND / self.frame_skip
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": pace}
        self.console = _console((int(level[0]), int(level[2])) if level else None)
        self.action_space = gymnasium.spaces.Discrete(len(self.names))  # type: ignore[assignment]
        self.observation_space = gymnasium.spaces.Box(0, 255, self.size, np.uint8)
        cv2.setNumThreads(0)

    def get_action_meanings(self) -> list[str]:
        return self.names

    def _hold(self, buttons: int, frames: int, sticky: float = 0.0) -> tuple[bool, dict[str, Any]]:
        for remaining in reversed(range(frames)):
            if not sticky or self.np_random.random() >= sticky:
                self.held = buttons
            if remaining:  # the package's bookkeeping is needed only on the last frame
                self.console._frame_advance(self.held)
        _, _, over, *_, info = self.console.step(self.held)
        return over, info

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.console.reset()
        # At least one frame, because a reset leaves the last episode on the screen.
        _, self.before = self._hold(0, 2 + int(self.np_random.integers(self.noop_max + 1)))
        self.furthest: dict[tuple[int, int], int] = {}
        self.flag, self.to_gain, self.stuck_frames = False, self.least_gain, 0
        return self._observe(), self._report(self.before, life_lost=False)

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        over, info = self._hold(self.buttons[action], self.frame_skip, self.sticky)
        before, self.before = self.before, info
        moved = int(info["x_pos"]) - int(before["x_pos"])
        if abs(moved) > FASTEST_PIXELS_PER_FRAME * self.frame_skip:
            moved = 0  # a new life, level or room
        reward = moved if self.pays == "progress" else max(0, info["score"] - before["score"])
        life_lost = info["life"] < before["life"] or (over and not info["flag_get"])
        self.to_gain -= moved
        self.stuck_frames += self.frame_skip
        if self.to_gain < 0 or life_lost or info["score"] > before["score"]:
            self.to_gain, self.stuck_frames = self.least_gain, 0
        stuck = not over and 0 < self.patience <= self.stuck_frames
        report = self._report(info, bool(life_lost)) | {"stuck": stuck}
        return self._observe(), float(reward), over, stuck, report

    def _report(self, info: dict[str, Any], life_lost: bool) -> dict[str, Any]:
        level, place = (info["world"], info["stage"]), int(info["x_pos"])
        if place < 2**15:  # at the left edge the position can wrap round
            self.furthest[level] = max(self.furthest.get(level, 0), place)
        self.flag |= bool(info["flag_get"])
        shared = {
            key: int(info[key]) for key in ("x_pos", "score", "coins", "time", "world", "stage")
        }
        return {
            **shared,
            "distance": sum(self.furthest.values()),
            "flag": self.flag,
            "life_lost": life_lost,
        }

    def _observe(self) -> Array:
        grey = cv2.cvtColor(self.render(), cv2.COLOR_RGB2GRAY)
        return resized(grey, self.size)

    def render(self) -> Any:
        # Channel by channel, since the live screen is a reversed view that copies slowly.
        return np.stack([self.console.screen[..., channel] for channel in range(3)], -1)

    def close(self) -> None:
        console, self.console = self.console, None
        if console is not None:
            console.close()
