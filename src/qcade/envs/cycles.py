"""Proves that a greedy agent is going round in a circle, so that evaluation can skip the laps.

A repeated observation proves nothing, since an environment may hide a timer or a die. The whole
state must repeat, and only two kinds of environment show it: those with a `state_dict`, and
Gymnasium's tabular ones.
"""

from collections import deque
from typing import Any

from gymnasium.wrappers import TimeLimit

from qcade.envs.seeding import Randomness
from qcade.envs.snapshot import STATELESS
from qcade.envs.wrappers import Env, layers
from qcade.state import Array, pack

FIRST_CHECK = 16  # steps
MOST_COMPARISONS = 4  # with each remembered state, since most environments never repeat


def _is_deterministic_table(game: Any) -> bool:
    if not (type(game).__module__.startswith("gymnasium.envs.toy_text") and hasattr(game, "P")):
        return False
    certain = all(len(outcomes) == 1 for row in game.P.values() for outcomes in row.values())
    return certain and not getattr(game, "fickle_passenger", False)


def shows_its_state(env: Env) -> bool:
    *outer, game = layers(env)
    if not all(isinstance(layer, (TimeLimit, *STATELESS)) for layer in outer):
        return False
    return hasattr(game, "state_dict") or _is_deterministic_table(game)


class Cycle:
    """Brent's method, over one episode: remember the state at steps 16, 32, 64 and so on."""

    def __init__(self, env: Env, randomness: Randomness | None, history: int) -> None:
        """The policy's action must follow from the last `history` rows alone."""
        self.env, self.randomness = env, randomness
        self.recent = deque[bytes](maxlen=history)
        self.remembered: tuple[int, list[bytes], Any] | None = None
        self.next_check, self.comparisons, self.reward = FIRST_CHECK, 0, 0.0

    def _state(self) -> Any:
        game: Any = self.env.unwrapped
        if not hasattr(game, "state_dict"):
            return int(game.s)
        arrays: dict[str, Array] = {}
        try:
            own, outside = game.state_dict(), self.randomness and self.randomness.state_dict()
            packed = pack([own, game.np_random.bit_generator.state, outside], arrays)
        except Exception:
            return None
        return None if own is None else (packed, [array.tobytes() for array in arrays.values()])

    def skip_laps(self, row: Array, step_cap: int | None) -> float | None:
        """Takes each row, as [1]. Once a lap is proved, it moves `age` and the time limits on by
        all the whole laps that are left, and gives their reward. The last step is really played."""
        age = int(row["age"][0])
        row["age"] = 0
        self.recent.append(row.tobytes())
        row["age"] = age
        self.reward += float(row["reward"].sum())
        if self.remembered and self.comparisons < MOST_COMPARISONS:
            then, recent, state = self.remembered
            if recent == list(self.recent):
                self.comparisons += 1
                if state is not None and state == self._state():
                    return self._skip(row, age - then, step_cap)
        if age == self.next_check:
            self.remembered = age, list(self.recent), self._state()
            self.next_check, self.comparisons, self.reward = 2 * age, 0, 0.0
        return None

    def _skip(self, row: Array, period: int, step_cap: int | None) -> float:
        limits: list[Any] = [layer for layer in layers(self.env) if isinstance(layer, TimeLimit)]
        ends = [limit._max_episode_steps for limit in limits] + ([step_cap] if step_cap else [])
        laps = max(0, (min(ends, default=0) - 1 - int(row["age"][0])) // period)
        row["age"] += laps * period
        for limit in limits:
            limit._elapsed_steps += laps * period
        return float(laps * self.reward)
