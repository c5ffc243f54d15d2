"""Saves an environment that offers its own state, through the wrappers that qcade knows."""

from typing import Any

from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from qcade.envs.wrappers import Env, MaskInInfo, Obscured, layers
from qcade.state import State

STATELESS = (OrderEnforcing, PassiveEnvChecker, MaskInInfo)


def take_snapshot(env: Env) -> State | None:
    """None where the environment, or a wrapper around it, keeps its state to itself."""
    wrappers: list[Any] = []
    for layer in layers(env):
        if isinstance(layer, STATELESS):
            wrappers.append(None)
        elif hasattr(layer, "state_dict") and hasattr(layer, "load_state_dict"):
            own = layer.state_dict()
            generator = layer.unwrapped.np_random.bit_generator.state
            return None if own is None else {"wrappers": wrappers, "own": own, "random": generator}
        elif isinstance(layer, TimeLimit):
            wrappers.append(layer._elapsed_steps)
        elif isinstance(layer, Obscured):
            wrappers.append(layer.generator.bit_generator.state)
        else:
            break
    return None


def restore_snapshot(env: Env, snapshot: State) -> None:
    """`env` must have been reset at least once."""
    stack: list[Any] = layers(env)
    for layer, saved in zip(stack, snapshot["wrappers"], strict=False):
        if isinstance(layer, TimeLimit):
            layer._elapsed_steps = saved
        elif isinstance(layer, Obscured):
            layer.generator.bit_generator.state = saved
    stack[len(snapshot["wrappers"])].load_state_dict(snapshot["own"])
    env.unwrapped.np_random.bit_generator.state = snapshot["random"]
