"""One Atari game from pixels, on ale-py's plain emulator."""

from typing import Any

import cv2
import gymnasium
import numpy as np
from ale_py import Action, ALEInterface, ALEState, LoggerMode, roms

from qcade.config.values import choice, number, switch
from qcade.errors import UsageError
from qcade.games import game_title
from qcade.state import Array, State

# Top, bottom, left and right of the playing field, from maxstrobel/TwinDQN.
KNOWN_CROPS = {
    "breakout": (32, 195, 8, 152),
    "space_invaders": (21, 195, 20, 141),
    "assault": (50, 240, 5, 155),
    "phoenix": (23, 183, 0, 160),
    "skiing": (55, 202, 8, 152),
    "enduro": (50, 154, 8, 160),
    "beam_rider": (32, 180, 9, 159),
}
# ale-py 0.12 leaves part of these games' state out of a snapshot, so their episodes are replayed.
INEXACT_SNAPSHOTS = ("qbert", "tetris")
FRAMES_PER_SECOND = 60
# ALE's own names for keywords, which win over qcade's where both are given.
ALE_KEYWORDS = {
    "frameskip": "frame_skip",
    "repeat_action_probability": "sticky",
    "max_num_frames_per_episode": "max_frames",
}


def stickiness(sticky: Any) -> float:
    return float(number("sticky", 0.25 if sticky is True else sticky or 0, float, 0, 1))


def _skips(frame_skip: Any) -> range:
    """The frames that a step may last: one number, or ALE's (low, high), which excludes high."""
    if not isinstance(frame_skip, list | tuple):
        frames = number("frame_skip", frame_skip, int, 1, 100)
        return range(frames, frames + 1)
    ends = [number("frame_skip", end, int, 1, 101) for end in frame_skip]
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise UsageError(f"frame_skip must be a number, or [low, high], not {frame_skip!r}.")
    return range(*ends)


def _variant(name: str, chosen: Any, offered: list[int], rom: str) -> int:
    if (value := number(name, chosen)) not in offered:
        raise UsageError(f"{game_title(rom)} has no {name} {chosen}. Use one of {offered}.")
    return int(value)


def screen_size(screen: Any) -> tuple[int, int]:
    sides = screen if isinstance(screen, list | tuple) else [screen] * 2
    if len(sides) != 2:
        raise UsageError(f"screen must be a side or [height, width], not {screen!r}.")
    return number("screen", sides[0], int, 8, 256), number("screen", sides[1], int, 8, 256)


def resized(frame: Array, size: tuple[int, int]) -> Array:
    smaller: Array = cv2.resize(frame, size[::-1], interpolation=cv2.INTER_AREA)
    return smaller


def _region(
    rom: str, crop: Any, full: tuple[int, ...], size: tuple[int, int]
) -> tuple[slice, slice]:
    if crop == "known":
        crop = KNOWN_CROPS.get(rom)
    if crop is None:
        # Losing a blank line at each edge makes the resize an exact mean, which is far faster.
        spare = full[0] % size[0] if full[0] % size[0] <= 2 else 0
        return slice(spare // 2, full[0] - (spare + 1) // 2), slice(None)
    edges = crop if isinstance(crop, list | tuple) and len(crop) == 4 else [0] * 4
    top, bottom, left, right = (number("crop", edge) for edge in edges)
    if not (top < min(bottom, full[0]) and left < min(right, full[1])):
        raise UsageError(
            f"crop must be known, or [top, bottom, left, right] on a screen of {full[0]} by "
            f"{full[1]}, not {crop!r}."
        )
    return slice(top, bottom), slice(left, right)


class Atari(gymnasium.Env[Array, int]):
    """Rewards are raw and episodes are whole games; `info` tells of a lost life.

    All randomness is drawn here and none in the emulator, whose snapshots miss the held action.
    """

    def __init__(
        self,
        rom: str,
        screen: Any = 84,
        crop: Any = None,
        frame_skip: Any = 4,
        noop_max: int = 30,
        sticky: float = 0.0,
        fire: bool = True,
        full_action_space: bool = False,
        render_mode: str = "rgb_array",
        obs_type: str = "grayscale",
        mode: int | None = None,
        difficulty: int | None = None,
        max_frames: int | None = None,
    ) -> None:
        self.rom, self.render_mode = rom, render_mode
        self.qcade_games = (game_title(rom),)
        self.size = screen_size(screen)
        self.obs_type = choice("obs_type", obs_type, ("grayscale", "rgb", "ram"))
        # The family picks recipes that are made for screens.
        self.qcade_family = "other" if self.obs_type == "ram" else "atari"
        self.skips = _skips(frame_skip)
        pace = FRAMES_PER_SECOND * len(self.skips) / sum(self.skips)
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": pace}
        self.max_frames = number("max_frames", max_frames or 0)
        self.noop_max = number("noop_max", noop_max, int, 0, 1000)
        self.sticky = stickiness(sticky)
        cv2.setNumThreads(0)
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self.ale = ALEInterface()
        path = str(roms.get_rom_path(rom))
        if self.ale.isSupportedROM(path) is None:
            raise UsageError(f"ale-py cannot play {game_title(rom)} alone. Choose another game.")
        self.ale.setFloat("repeat_action_probability", 0.0)
        self.ale.setInt("random_seed", 0)
        self.ale.loadROM(path)
        if mode is not None:
            self.ale.setMode(_variant("mode", mode, self.ale.getAvailableModes(), rom))
        if difficulty is not None:
            offered = self.ale.getAvailableDifficulties()
            self.ale.setDifficulty(_variant("difficulty", difficulty, offered, rom))
        self.power_on = self.ale.cloneState(include_rng=True)
        minimal = self.ale.getMinimalActionSet()
        full = switch("full_action_space", full_action_space)
        self.buttons = self.ale.getLegalActionSet() if full else minimal
        self.fire = switch("fire", fire) and Action.FIRE in minimal
        colours = (3,) if self.obs_type == "rgb" else ()
        self.frames = np.zeros((2, *self.ale.getScreenDims(), *colours), np.uint8)
        self.region = _region(rom, crop, self.frames.shape[1:], self.size)
        self.held, self.lives, self.played_frames = Action.NOOP, 0, 0
        self.action_space = gymnasium.spaces.Discrete(len(self.buttons))  # type: ignore[assignment]
        shape = (self.ale.getRAMSize(),) if self.obs_type == "ram" else (*self.size, *colours)
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)

    def get_action_meanings(self) -> list[str]:
        return [button.name for button in self.buttons]

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        # From power-on, so that an episode depends on its seed and not on the one before.
        self.ale.restoreState(self.power_on)
        self.ale.reset_game()
        self.held, self.played_frames = Action.NOOP, 0
        for _ in range(self.np_random.integers(1, self.noop_max + 1) if self.noop_max else 0):
            self.ale.act(Action.NOOP)
            if self.ale.game_over():
                self.ale.reset_game()
        self._grab(0)
        self.frames[1] = 0
        if self.fire:
            self._hold(Action.FIRE, self.skips[0], sticky=0.0)
        self.lives = self.ale.lives()
        return self._observe(), {"lives": self.lives, "life_lost": False}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        frames = self.skips[0]
        if len(self.skips) > 1:
            frames += int(self.np_random.integers(len(self.skips)))
        reward = self._hold(self.buttons[action], frames, self.sticky)
        self.played_frames += frames
        life_lost = self.ale.lives() < self.lives
        if life_lost and self.fire and not self.ale.game_over():
            reward += self._hold(Action.FIRE, self.skips[0], sticky=0.0)
        self.lives = self.ale.lives()
        info = {"lives": self.lives, "life_lost": life_lost}
        truncated = 0 < self.max_frames <= self.played_frames
        return self._observe(), reward, self.ale.game_over(), truncated, info

    def _hold(self, button: Action, frames: int, sticky: float) -> float:
        ale, reward = self.ale, 0.0
        for remaining in reversed(range(frames)):
            if not sticky or self.np_random.random() >= sticky:
                self.held = button
            reward += ale.act(self.held)
            if remaining < 2:
                self._grab(remaining)
        if frames == 1:
            self.frames[1] = 0
        return reward

    def _grab(self, index: int) -> None:
        if self.obs_type == "grayscale":
            self.ale.getScreenGrayscale(self.frames[index])
        elif self.obs_type == "rgb":
            self.ale.getScreenRGB(self.frames[index])

    def _observe(self) -> Array:
        if self.obs_type == "ram":
            return self.ale.getRAM()
        # The maximum of two frames, since games draw some objects on every other one.
        brightest = np.maximum(self.frames[0], self.frames[1])[self.region]
        return resized(brightest, self.size)

    def render(self) -> Any:
        return self.ale.getScreenRGB()

    def state_dict(self) -> State | None:
        if self.rom in INEXACT_SNAPSHOTS:
            return None
        emulator = self.ale.cloneState(include_rng=True).serialize()
        return {
            "emulator": emulator,
            "held": self.held.value,
            "lives": self.lives,
            "played_frames": self.played_frames,
        }

    def load_state_dict(self, state: State) -> None:
        self.ale.restoreState(ALEState(state["emulator"]))
        self.held, self.lives = Action(state["held"]), state["lives"]
        self.played_frames = state.get("played_frames", 0)
