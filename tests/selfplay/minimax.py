"""Exact discounted values of a small game without chance, by trying every move."""

import copy

import numpy as np


def exact_values(env, gamma):
    """From each position's key to its observation and its legal moves' values, for the mover."""
    table = {}

    def solve(env, observation, info):
        key = (np.asarray(observation["observation"]).tobytes(), info["player"])
        if key not in table:
            values = {}
            for action in np.flatnonzero(info["action_mask"]).tolist():
                after = copy.deepcopy(env, {id(space): space for space in spaces})
                following, values[action], ended, _, next_info = after.step(action)
                if not ended:
                    sign = 1 if next_info["player"] == info["player"] else -1
                    values[action] += sign * gamma * solve(after, following, next_info)
            table[key] = (observation, values)
        return max(table[key][1].values())

    spaces = env.observation_space, env.action_space
    solve(env, *env.reset(seed=0))
    return table
