"""The planner sees no future, leaves the real game alone, and refuses what it cannot copy."""

import json
import random
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import qcade
from qcade.envs.describe import build_and_describe
from qcade.envs.source import Source
from qcade.planning.copies import DeepCopier, SnapshotCopier
from qcade.planning.simulators import SnakeSimulator
from tests.planning import games

GENERATORS = ["np_random", "legacy", "python", "slotted", "space", "global_numpy", "global_python"]


def coins_called(game, **env_args):
    return qcade.plan(game, 2, 1, depth=0, env_args=env_args, workers=0).mean


@pytest.mark.parametrize(
    ("game", "generator"),
    [
        *((games.Coins, generator) for generator in GENERATORS),
        (games.SelfCopyingCoins, "np_random"),
        (games.LockedCoins, "np_random"),
        (games.LockedCoins, "legacy"),
    ],
)
def test_cannot_call_the_next_toss(game, generator):
    assert 15 <= coins_called(game, generator=generator) <= 45  # of 60: four deviations from a half


def test_exact_copies_would_call_every_toss(monkeypatch):
    for copier in (DeepCopier, SnapshotCopier):
        monkeypatch.setattr(copier, "fresh", copier.exact)
    assert coins_called(games.Coins) == coins_called(games.LockedCoins) == 60


def test_snakes_playouts_do_not_know_the_next_apple():
    env = qcade.make("Snake")
    env.reset(seed=0)
    board, simulator, apples = env.unwrapped.board, SnakeSimulator(env, 0), set()
    board.apple = board.head + 1
    for _ in range(50):
        simulator.restart()
        reward, _, apple = simulator.step(1)
        apples.add(apple)
    assert reward == 1 and len(apples) > 25


@pytest.mark.parametrize(
    ("name", "args", "way", "actions"),
    [
        ("FrozenLake-v1", {}, DeepCopier, [1, 2] * 3),
        ("MinAtar/Asterix-v1", {}, DeepCopier, [0] * 25),
        ("Breakout", {"sticky": 0.5}, SnapshotCopier, [2, 3] * 3),
    ],
)
def test_each_playout_has_its_own_randomness(name, args, way, actions):
    source = replace(Source.of(name), args=args)
    env, _ = build_and_describe(source)
    copier = way(env, source, 0)
    copier.anchor()

    def future(game):
        return b"".join(np.asarray(game.step(action)[0]).tobytes() for action in actions)

    fresh, exact = {future(copier.fresh()) for _ in range(6)}, future(copier.exact())
    assert len(fresh) >= 4 and exact == future(env)


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("Snake", 200),
        ("CartPole-v1", 30),
        ("FrozenLake8x8-v1", 30),
        ("Taxi", 10),
        ("Blackjack-v1", 10),
        ("MinAtar/Breakout-v1", 30),
        (games.Coins, 60),
        (games.LockedCoins, 60),
        pytest.param("ALE/Breakout-v5", 60, marks=pytest.mark.slow),
        pytest.param("Breakout+SpaceInvaders", 60, marks=pytest.mark.slow),
    ],
)
def test_the_real_game_goes_as_if_nobody_had_planned(name, steps, monkeypatch):
    source, seen = Source.of(name), []
    kind = type(source.make().unwrapped)
    step = kind.step

    def watched(game, action):
        result = step(game, action)
        seen.append((game, repr(np.asarray(result[1])), str(list(np.ravel(result[0])))))
        return result

    monkeypatch.setattr(kind, "step", watched)
    qcade.plan(name, 4, 1, depth=3, max_steps=steps, workers=0, records="played.jsonl")
    record, real = json.loads(Path("played.jsonl").read_text()), seen[-1][0]
    planned = [entry[1:] for entry in seen if entry[0] is real]
    seen.clear()
    env = qcade.make(name)
    env.reset(seed=record["seed"])
    assert sum(env.step(action)[1] for action in record["actions"]) == record["return"]
    assert planned == [entry[1:] for entry in seen] and len(planned) == record["length"]


@pytest.mark.parametrize("generator", ["global_numpy", "global_python"])
def test_playouts_do_not_use_up_the_global_generators(generator):
    def tosses(playouts):
        class Watched(games.Coins):
            def pay(self, action):
                self.heads = [*getattr(self, "heads", []), super().pay(1)]
                return sum(toss * 2.0**-place for place, toss in enumerate(self.heads))

        return qcade.plan(Watched, playouts, 1, depth=1, env_args={"generator": generator}).returns

    before = random.getstate(), np.random.get_state()[1].tolist()
    assert tosses(1) == tosses(3)
    assert before == (random.getstate(), np.random.get_state()[1].tolist())


@pytest.mark.parametrize(
    ("game", "reason"),
    [
        ("LunarLander-v3", "rebuilt from its arguments and loses its state"),
        ("Qbert", "no exact snapshots"),
        (games.Locked, "copying it raised TypeError: cannot pickle '_thread.lock'"),
        (games.SharedWorld, "another reward than the original"),
        (games.SharedGenerator, "shares a random generator"),
        (games.LockedCoins(), "copying it raised TypeError"),
    ],
)
def test_refuses_what_it_cannot_copy(game, reason):
    with pytest.raises(qcade.UsageError, match=reason) as refusal:
        qcade.plan(game, 5, 1)
    assert len(str(refusal.value).splitlines()) <= 2


def test_plans_in_an_instance_and_leaves_it_open():
    env = gymnasium.wrappers.RecordEpisodeStatistics(games.Game())
    env.close = pytest.fail
    assert qcade.plan(env, 2, 2, depth=0).returns == [20, 20]
    assert list(env.return_queue)[-2:] == [20, 20]
