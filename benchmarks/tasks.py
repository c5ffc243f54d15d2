"""The work that qcade and its peers both do. Recipes are tuned on seeds below 100."""

from typing import NamedTuple

FIRST_SEED = 100
EVAL_EPISODES = 20


class Race(NamedTuple):
    env: str
    goal: float
    eval_every: int
    most_steps: int
    seeds: int


CARTPOLE = Race("CartPole-v1", 475, 2_500, 150_000, 5)
LANDER = Race("LunarLander-v3", 200, 5_000, 300_000, 3)


def seeds(count):
    return range(FIRST_SEED, FIRST_SEED + count)
