"""A user's vector environment, seen as the first of its copies."""

import copy
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from qcade.envs.wrappers import Env
from qcade.errors import UsageError


class FirstOfVector(Env):
    """The first copy in a user's vector environment, for describing, watching and `make_env`.

    `reset_all` and `step_all` drive the whole vector, whichever its autoreset mode.
    """

    def __init__(self, vector: VectorEnv[Any, Any, Any]) -> None:
        for name in ("num_envs", "single_observation_space", "single_action_space"):
            if not hasattr(vector, name):
                raise UsageError(f"The vector environment has no {name}. Set it in __init__.")
        self.vector: Any = vector
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self.metadata, self.render_mode = vector.metadata, vector.render_mode
        # Gymnasium's own vectors share one metadata table, so their attribute comes first.
        mode = getattr(vector.unwrapped, "autoreset_mode", vector.metadata.get("autoreset_mode"))
        self.mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self.masks: Any = None
        self.mask_method = getattr(vector.unwrapped, "action_masks", None)
        copies = getattr(vector.unwrapped, "envs", ())
        if not self.mask_method and copies and copies[0].has_wrapper_attr("action_masks"):
            self.mask_method = lambda: [env.get_wrapper_attr("action_masks")() for env in copies]

    def _note_masks(self, observations: Any, info: dict[str, Any]) -> None:
        self.masks = info.get("action_mask")
        if self.masks is None and isinstance(observations, dict):
            self.masks = observations.get("action_mask")
        if self.masks is None and self.mask_method:
            self.masks = self.mask_method()

    def reset_all(self, seed: int | None) -> tuple[Any, dict[str, Any]]:
        observations, info = self.vector.reset(seed=seed)
        self._note_masks(observations, info)
        return observations, info

    def batch(self, actions: list[Any]) -> Any:
        empty: Any = create_empty_array(self.action_space, len(actions))
        return concatenate(self.action_space, actions, empty)

    def step_all(self, actions: Any) -> tuple[Any, ...]:
        """As the vector's own step, but never with autoreset off: then it acts as SAME_STEP."""
        observations, rewards, terminated, truncated, info = self.vector.step(actions)
        terminated, truncated = np.asarray(terminated, bool), np.asarray(truncated, bool)
        if self.mode is AutoresetMode.DISABLED and (ended := terminated | truncated).any():
            final = {"final_obs": copy.deepcopy(observations), "final_info": info}
            observations, fresh = self.vector.reset(options={"reset_mask": ended})
            if "action_mask" in fresh:  # a partial reset tells only of the copies that it reset
                fresh["action_mask"] = np.where(
                    ended[:, None], fresh["action_mask"], info["action_mask"]
                )
            info = fresh | final
        elif "final_observation" in info:  # the name before Gymnasium 1.0
            info = info | {"final_obs": info["final_observation"]}
        if self.mode is AutoresetMode.NEXT_STEP and "final_obs" in info:
            self.mode = AutoresetMode.SAME_STEP
        self._note_masks(observations, info)
        return observations, rewards, terminated, truncated, info

    def observation_of(self, observations: Any, slot: int) -> Any:
        """From a batch, or from Gymnasium's array of final observations."""
        if isinstance(observations, dict):
            return {key: self.observation_of(part, slot) for key, part in observations.items()}
        if isinstance(observations, tuple) and isinstance(self.observation_space, spaces.Tuple):
            return tuple(part[slot] for part in observations)
        return observations[slot]

    def info_of(self, info: Any, slot: int) -> dict[str, Any]:
        if not isinstance(info, dict):
            return dict(info[slot] or {})  # an array of dicts, as before Gymnasium 1.0
        return {
            key: self.info_of(value, slot) if isinstance(value, dict) else value[slot]
            for key, value in info.items()
            if not key.startswith(("_", "final_"))
            and (isinstance(value, dict) or getattr(value, "shape", ())[:1] == (self.count,))
            and (f"_{key}" not in info or info[f"_{key}"][slot])
        }

    @property
    def count(self) -> int:
        return int(self.vector.num_envs)

    def _first(self, observations: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        mask = {} if self.masks is None else {"action_mask": self.masks[0]}
        return copy.deepcopy(self.observation_of(observations, 0)), self.info_of(info, 0) | mask

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._first(*self.reset_all(seed))

    def step(self, action: Any) -> Any:
        actions = [action] * self.count
        if self.masks is not None and isinstance(self.action_space, spaces.Discrete):
            actions[1:] = np.argmax(self.masks, 1)[1:] + self.action_space.start
        observations, rewards, terminated, truncated, info = self.step_all(self.batch(actions))
        if terminated[0] or truncated[0]:
            observations, info = info.get("final_obs", observations), info.get("final_info", info)
        observation, info = self._first(observations, info)
        return observation, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), info

    def render(self) -> Any:
        frames = self.vector.render()
        return frames[0] if isinstance(frames, list | tuple) or np.ndim(frames) == 4 else frames

    def close(self) -> None:
        self.vector.close()
