"""One Atari game from pixels, on ale-py's plain emulator."""

from typing import Any

import cv2
import gymnasium
import numpy as np
from ale_py import Action, ALEInterface, ALEState, LoggerMode, roms

from qcade.config.values import number, switch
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

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}
    qcade_family = "atari"

    def __init__(
        self,
        rom: str,
        screen: Any = 84,
        crop: Any = None,
        frame_skip: int = 4,
        noop_max: int = 30,
        sticky: float = 0.0,
        fire: bool = True,
        full_action_space: bool = False,
        render_mode: str = "rgb_array",
    ) -> None:
        self.rom, self.render_mode = rom, render_mode
        self.qcade_games = (game_title(rom),)
        self.size = screen_size(screen)
        self.frame_skip = number("frame_skip", frame_skip, int, 1, 100)
        self.noop_max = number("noop_max", noop_max, int, 0, 1000)
        self.sticky = number("sticky", 0.25 if sticky is True else sticky or 0, float, 0, 1)
        cv2.setNumThreads(0)
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self.ale = ALEInterface()
        path = str(roms.get_rom_path(rom))
        if self.ale.isSupportedROM(path) is None:
            raise UsageError(f"ale-py cannot play {game_title(rom)} alone. Choose another game.")
        self.ale.setFloat("repeat_action_probability", 0.0)
        self.ale.setInt("random_seed", 0)
        self.ale.loadROM(path)
        self.power_on = self.ale.cloneState(include_rng=True)
        minimal = self.ale.getMinimalActionSet()
        full = switch("full_action_space", full_action_space)
        self.buttons = self.ale.getLegalActionSet() if full else minimal
        self.fire = switch("fire", fire) and Action.FIRE in minimal
        self.frames = np.zeros((2, *self.ale.getScreenDims()), np.uint8)
        self.region = _region(rom, crop, self.frames.shape[1:], self.size)
        self.held, self.lives = Action.NOOP, 0
        self.action_space = gymnasium.spaces.Discrete(len(self.buttons))  # type: ignore[assignment]
        self.observation_space = gymnasium.spaces.Box(0, 255, self.size, np.uint8)

    def get_action_meanings(self) -> list[str]:
        return [button.name for button in self.buttons]

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        # From power-on, so that an episode depends on its seed and not on the one before.
        self.ale.restoreState(self.power_on)
        self.ale.reset_game()
        self.held = Action.NOOP
        for _ in range(self.np_random.integers(1, self.noop_max + 1) if self.noop_max else 0):
            self.ale.act(Action.NOOP)
            if self.ale.game_over():
                self.ale.reset_game()
        self.ale.getScreenGrayscale(self.frames[0])
        self.frames[1] = 0
        if self.fire:
            self._hold(Action.FIRE, sticky=0.0)
        self.lives = self.ale.lives()
        return self._observe(), {"lives": self.lives, "life_lost": False}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        reward = self._hold(self.buttons[action], self.sticky)
        life_lost = self.ale.lives() < self.lives
        if life_lost and self.fire and not self.ale.game_over():
            reward += self._hold(Action.FIRE, sticky=0.0)
        self.lives = self.ale.lives()
        info = {"lives": self.lives, "life_lost": life_lost}
        return self._observe(), reward, self.ale.game_over(), False, info

    def _hold(self, button: Action, sticky: float) -> float:
        ale, reward = self.ale, 0.0
        for remaining in reversed(range(self.frame_skip)):
            if not sticky or self.np_random.random() >= sticky:
                self.held = button
            reward += ale.act(self.held)
            if remaining < 2:
                ale.getScreenGrayscale(self.frames[remaining])
        return reward

    def _observe(self) -> Array:
        # The maximum of two frames, since games draw some objects on every other one.
        brightest = np.maximum(self.frames[0], self.frames[1])[self.region]
        return resized(brightest, self.size)

    def render(self) -> Any:
        return self.ale.getScreenRGB()

    def state_dict(self) -> State | None:
        if self.rom in INEXACT_SNAPSHOTS:
            return None
        emulator = self.ale.cloneState(include_rng=True).serialize()
        return {"emulator": emulator, "held": self.held.value, "lives": self.lives}

    def load_state_dict(self, state: State) -> None:
        self.ale.restoreState(ALEState(state["emulator"]))
        self.held, self.lives = Action(state["held"]), state["lives"]
