"""Atari: the emulators' speed, Pong to +18, other games, and two games at once."""

import tempfile
import time

import numpy as np

import qcade
from benchmarks import record, running
from benchmarks.limits import bare_speed
from benchmarks.tasks import FIRST_SEED, seeds
from qcade.envs.describe import describe
from qcade.replay.ring import Ring
from qcade.report.atari import RANDOM_AND_HUMAN

SIX_GAMES = ("Breakout", "SpaceInvaders", "Qbert", "MsPacman", "Seaquest", "Boxing")
UNSEEN_GAMES = ("Assault", "Phoenix")  # no recipe is tuned on these
GAMES_SCORED = 30
PAIR = "SpaceInvaders+Phoenix"
PAIRS = (PAIR, "Breakout+SpaceInvaders")
PONG_RECIPES = {"Pong": [], "Pong soonest": ["--config", "examples/pong_soonest.toml"]}


def _bare(name, steps=3_000):
    env = qcade.make(name)
    ring = Ring(describe(env), 1_000, 1)
    start = time.perf_counter()
    for action in np.random.default_rng(0).integers(env.action_space.n, size=steps):
        if env.step(action)[2]:
            env.reset()
    return {
        "steps_per_second": steps / (time.perf_counter() - start),
        "bytes_per_transition": sum(column.nbytes for column in ring.columns.values()) / 1_000,
    }


def speed():
    for name in ("SpaceInvaders", "Phoenix", PAIR):
        record.save("atari", f"bare/{name}", _bare(name))


def pong(recipes=tuple(PONG_RECIPES), chosen_seeds=()):
    for seed in chosen_seeds or seeds(3):
        for name in recipes:
            flags = [*PONG_RECIPES[name], "--stop-at", 18, "--seed", seed]
            with tempfile.TemporaryDirectory() as folder:
                figure = bare_speed() | running.train_command("Pong", folder, *flags)
                test = qcade.evaluate(folder, 10, running.TEST_SEED).mean
            record.save("atari", f"{name}/{seed}", figure | {"test": test})


def normalised(game, score):
    random, human = RANDOM_AND_HUMAN[game]
    return max(0.01, (score - random) / (human - random))


def _full_run(game, **settings):
    env = f"ALE/{game}-v5"
    return bare_speed() | running.measure(
        env,
        GAMES_SCORED,
        curve=running.training_curve,
        seed=FIRST_SEED,
        eval_episodes=0,
        **settings,
    )


def games(names=(*SIX_GAMES, *UNSEEN_GAMES), **settings):
    for game in names:
        record.save("atari_games", f"1M/{game}", _full_run(game, **settings))


def long_runs():
    for game in ("Breakout", "SpaceInvaders"):
        record.save("atari_games", f"4M/{game}", _full_run(game, steps=4_000_000))


def _per_game(policy, episodes, **where):
    games = qcade.evaluate(policy, episodes, running.TEST_SEED, **where).games
    return {game: own["mean"] for game, own in games.items()}


def pair_baselines():
    """Each game's best constant action is picked on 8 episodes, and then scored on 50."""
    record.save("pair_baselines", "random", _per_game("random", 50, env=PAIR))
    policies = [f"constant:{name}" for name in qcade.make(PAIR).unwrapped.positions]
    screened = {policy: _per_game(policy, 8, env=PAIR) for policy in policies}
    for best in {max(policies, key=lambda each: screened[each][game]) for game in PAIR.split("+")}:
        record.save("pair_baselines", best, _per_game(best, 50, env=PAIR))


def pair(names=PAIRS, minutes=60):
    for name in names:
        with running.trained_for(minutes, name, env_args={"crop": "known"}) as (run, figure):
            scores = _per_game(run.agent, 50)
            record.save("pair", name, figure | scores | {"test": sum(scores.values())})
