"""Environments with a native vector form, which steps every slot in one call."""

import copy
from typing import Any

import gymnasium
import numpy as np

from qcade.envs.group import Plan, Report
from qcade.games import BUILT_IN
from qcade.state import Array, State

# The attributes that are its whole state, besides its generator. qcade's own games list theirs.
_CARTPOLE_STATE = ("state", "steps", "prev_done")


def can_batch(plan: Plan) -> bool:
    source = plan.source
    return source.name.text in ("CartPole-v0", "CartPole-v1", *BUILT_IN) and not (
        source.flicker or source.hide or plan.log_info
    )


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
        self.rows, self.spec = rows, plan.spec
        self.attributes = getattr(self.env, "STATE", _CARTPOLE_STATE)
        self.seeded = False

    def step(self, actions: list[int], seeds: dict[int, int]) -> Report:
        rows = self.rows
        if self.seeded:
            taken, continuing = np.maximum(actions, 0), ~rows["last"]
            seen, rows["reward"][:, 0], terminal, truncated, info = self.env.step(taken)
            rows["prev_action"] = np.where(continuing, taken, 0)
            rows["age"] = np.where(continuing, rows["age"] + 1, 0)
            rows["terminal"], rows["last"] = terminal, terminal | truncated
        else:
            (seen, info), rows["last"] = self.env.reset(seed=seeds[0]), False
            self.seeded = True
        for field in self.spec.fields:
            rows[field.key] = field.pick(seen)
        if self.spec.players == 2:
            mask = info["action_mask"].astype(bool)
            rows["player"], rows["mask"] = info["player"], mask | ~mask.any(1, keepdims=True)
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
