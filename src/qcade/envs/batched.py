"""Environments with a native vector form, which steps every slot in one call."""

import copy
from typing import Any

import gymnasium
import numpy as np

from qcade.envs.group import Plan, Report
from qcade.games.snake.vector import SnakeVector
from qcade.state import Array, State

# The attributes that are each one's whole state, besides its generator.
_STATE = {
    "CartPole-v0": ("state", "steps", "prev_done"),
    "CartPole-v1": ("state", "steps", "prev_done"),
    "Snake": SnakeVector.STATE,
}


def can_batch(plan: Plan) -> bool:
    source = plan.source
    return source.name.text in _STATE and not (source.flicker or source.hide or plan.log_info)


class BatchedGroup:
    """A Group over a vector that resets a finished slot on its next step, as rows require."""

    def __init__(self, plan: Plan, rows: Array) -> None:
        source = plan.source
        assert source.registration is not None
        limit: dict[str, Any] = (
            {"max_episode_steps": source.max_episode_steps} if source.max_episode_steps else {}
        )
        self.env: Any = gymnasium.make_vec(
            source.registration, len(rows), "vector_entry_point", **source.args, **limit
        )
        self.rows, self.key = rows, plan.spec.fields[0].key
        self.attributes = _STATE[source.name.text]
        self.seeded = False

    def step(self, actions: list[int], seeds: dict[int, int]) -> Report:
        rows = self.rows
        if self.seeded:
            taken, continuing = np.maximum(actions, 0), ~rows["last"]
            rows[self.key], rows["reward"][:, 0], terminal, truncated, _ = self.env.step(taken)
            rows["prev_action"] = taken * continuing
            rows["age"] = (rows["age"] + 1) * continuing
            rows["terminal"], rows["last"] = terminal, terminal | truncated
        else:
            rows[self.key], rows["last"] = self.env.reset(seed=seeds[0])[0], False
            self.seeded = True
        return Report()

    def state_dict(self) -> list[State | None]:
        state = {name: copy.deepcopy(getattr(self.env, name)) for name in self.attributes}
        state["random"] = self.env.np_random.bit_generator.state
        return [state, *[None] * (len(self.rows) - 1)]

    def load_state_dict(self, states: list[Any], rows: Array) -> dict[int, str]:
        self.env.reset(seed=0)
        self.seeded = True
        for name in self.attributes:
            setattr(self.env, name, states[0][name])
        self.env.np_random.bit_generator.state = states[0]["random"]
        return {}

    def close(self) -> None:
        self.env.close()
