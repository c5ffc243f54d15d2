"""Learning curves for the games whose own benchmarks keep only a last score.

python -m benchmarks.curves [--games ...] [--seeds ...] runs a part of it.
"""

import argparse
import itertools
import sys

from benchmarks import record, running, selfplay, untuned
from benchmarks.learning import MEMORY_TASKS
from benchmarks.tasks import RACES, seeds

POINTS = 25
SEEDS = 3
OPPONENT = "plan:100"


def _self_play(key, eval_every):
    env, minutes, _ = selfplay.GAMES[key]
    return dict(env=env, minutes=minutes, opponent=OPPONENT, eval_every=eval_every)


def _memory(name, steps):
    return MEMORY_TASKS[name] | dict(stop_at=None, steps=steps)


# The settings of each game, under the name of its picture. No run stops at a score, so that a
# curve also shows whether the score holds.
PICTURES = {
    "defaults": {env: dict(env=env) for env in (*RACES, "Snake")},
    "untuned": {
        name: dict(env=task.env, minutes=task.minutes, **task.settings)
        for name, task in untuned.TASKS.items()
    },
    "memory": {
        "cue, LSTM": _memory("cue, LSTM", 50_000),
        "cue, GRU": _memory("cue, GRU", 50_000),
        "blind CartPole": _memory("blind CartPole", 500_000),
    },
    "selfplay": {
        "TicTacToe": _self_play("tic-tac-toe", 20_000),
        "ConnectFour": _self_play("connect-four", 200_000),
    },
}
GAMES = {name: settings for games in PICTURES.values() for name, settings in games.items()}


def _curve(run):
    return running.training_curve(run, POINTS)


def _evaluation_curve(run):
    """For self-play, whose returns say nothing of strength."""
    scores = [(row["step"], row["eval_mean"]) for row in run.metrics if "eval_mean" in row]
    return running.means_by_part(scores, run.steps, POINTS)


def measure(name, seed):
    return running.measure(
        test_episodes=10 if name == "Pong" else untuned.EPISODES,
        curve=_evaluation_curve if "opponent" in GAMES[name] else _curve,
        seed=seed,
        **GAMES[name],
    )


def main(words=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="+", choices=GAMES, default=list(GAMES))
    parser.add_argument("--seeds", nargs="+", type=int, default=seeds(SEEDS))
    args = parser.parse_args(list(words))
    for seed, name in itertools.product(args.seeds, args.games):
        record.save("curves", f"{name}/{seed}", measure(name, seed))


if __name__ == "__main__":
    main(sys.argv[1:])
