import copy
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import qcade
from qcade import machine
from qcade.envs.describe import describe
from tests import toys
from tests.builders import QUICK, results, rows

SHORT = QUICK | {"steps": 200, "max_episode_steps": 10}


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-1e9, 1e9, (3,), np.float64),
        spaces.Box(0, 9, (), np.uint16),
        spaces.Box(-5, 5, (2, 2, 2, 2), np.int8),
        spaces.Box(0, 1, (3,), np.float16),
        spaces.Box(0, 255, (37, 45), np.uint8),
        spaces.Box(0, 255, (3, 30, 26), np.uint8),
        spaces.Box(0, 1, (7, 6, 2), np.bool_),
        spaces.Discrete(4, start=-2),
        spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[1, 0], [-1, 7]]),
        spaces.MultiBinary(5),
        spaces.Dict(
            {
                "items": spaces.Box(0, 1, (6, 6)),
                "a.b": spaces.Tuple([spaces.Discrete(3), spaces.Dict(x=spaces.Box(0, 1, (2,)))]),
                "a_b_0": spaces.MultiBinary(2),
            }
        ),
    ],
    ids=lambda space: f"{type(space).__name__}{space.shape}",
)
def test_observations(space):
    def make():
        return toys.Sampled(copy.deepcopy(space))

    run = qcade.train(make, frame_stack=2, flicker=0.1, **SHORT)
    agent = qcade.load(run.path)
    space.seed(0)
    values = [agent.q_values(space.sample()) for _ in range(8)]
    assert run.updates > 0
    assert np.isfinite(values).all()
    assert len(np.unique(values, axis=0)) > 1


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([2, 3], start=[1, 5]),
        spaces.MultiBinary([2, 1]),
    ],
    ids=str,
)
def test_actions(space):
    run = qcade.train(lambda: toys.Sampled(actions=space), **SHORT)
    assert space.contains(run.agent.act(np.zeros(2)))
    actions = describe(toys.Sampled(actions=space)).actions
    assert [actions.index(actions.value(i)) for i in range(actions.count)] == list(
        range(actions.count)
    )


def test_a_mask_for_each_entry_is_their_product():
    actions = describe(toys.Sampled(actions=spaces.MultiDiscrete([2, 3]))).actions
    assert actions.allowed(([0, 1], [1, 0, 1])).tolist() == [0, 0, 0, 1, 0, 1]


class OldGym:
    observation_space = action_space = spaces.Discrete(2)

    def reset(self):
        return 0

    def step(self, action):
        return 0, 0.0, False, {}


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (OldGym, "old Gym API"),
        (
            lambda: toys.Sampled(actions=spaces.MultiBinary(13)),
            "8,192 combinations; the limit is 4,096",
        ),
        (lambda: toys.Sampled(spaces.Text(5)), "not supported"),
        (lambda: toys.Sampled(spaces.Discrete(10**9)), "categories"),
        (lambda: 5, "no environment"),
    ],
)
def test_refusals(env, message):
    with pytest.raises(qcade.UsageError, match=message):
        qcade.train(env)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("fault", "workers", "message"),
    [
        ("raise", 0, r'(?s)toys.py", line \d+, in step.*the dice fell'),
        ("raise", 1, r'(?s)toys.py", line \d+, in step.*the dice fell'),
        ("die", 1, "died with status 3"),
        ("hang", 0, r"(?s)hung.*time.sleep\(600\)"),
        pytest.param("hang", 1, r"(?s)hung.*time.sleep\(600\)", marks=pytest.mark.slow),
        pytest.param("freeze", 1, "hung past", marks=pytest.mark.slow),
        ("nan", 0, "entry 0 of observation obs is nan"),
        ("nan_reward", 0, "reward is nan"),
        ("shape", 0, r"\[7.0, 8.0\] with shape \(2,\)"),
        ("old", 0, "old Gym API"),
        ("mask", 0, "none at reset"),
    ],
)
def test_a_failure_is_reported_after_a_checkpoint(fault, workers, message):
    settings = QUICK | {
        "env_args": {"fault": fault, "at": 60},
        "workers": workers,
        "env_timeout_seconds": 1,
    }
    with pytest.raises(qcade.RunError, match=message) as caught:
        qcade.train(toys.Faulty, out="run", **settings)
    assert caught.match(r"failed at step 2\d\d")
    assert qcade.resume("run", steps=300).resumed_from > 200


@pytest.mark.parametrize(("fault", "workers"), [("nan", 0), ("die", 2)])
def test_restarts_are_counted(fault, workers, caplog):
    settings = QUICK | {
        "env_args": {"fault": fault, "at": 40},
        "workers": workers,
        "eval_episodes": 0,
    }
    assert qcade.train(toys.Faulty, env_restarts=2, **settings).stopped_by == "steps"
    assert "Restart 2 of 2" in caplog.text
    with pytest.raises(qcade.RunError):
        qcade.train(toys.Faulty, env_restarts=1, **settings)


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (spaces.Discrete(3), 3, "is 3, outside its declared space"),
        (spaces.Box(0, 255, (), np.uint8), 0.5, "holds 0.5, which its space's uint8 cannot"),
    ],
)
def test_a_broken_space_is_never_misread(space, value, message):
    def make():
        return gymnasium.wrappers.TransformObservation(
            toys.Walk(), lambda x: value if x[0] else 0, space
        )

    with pytest.raises(qcade.RunError, match=f"at step 1: .*{message}"):
        qcade.train(make, **QUICK)


def test_overshooting_a_box_is_said_once(caplog):
    qcade.train(
        lambda: gymnasium.wrappers.TransformObservation(toys.Walk(), abs, spaces.Box(0, 1, (1,))),
        **QUICK,
    )
    assert caplog.text.count("outside its declared space") == 1


def test_divergence_keeps_the_last_good_checkpoint():
    with pytest.raises(qcade.RunError, match=r"diverged by step \d+: the loss is (nan|inf)"):
        qcade.train(
            "CartPole-v1",
            out="run",
            algo="dqn",
            lr=1e12,
            loss="squared",
            checkpoint_every=50,
            **QUICK | {"hidden": [16, 16, 16]},
        )
    assert np.isfinite(qcade.load("run").q_values(np.zeros(4))).all()


def test_an_instance_is_one_environment_scored_by_its_training():
    settings = {key: QUICK[key] for key in QUICK.keys() - {"num_envs"}}
    run = qcade.train(toys.Counter(), out="run", **settings)
    assert run.score == np.mean([row["return"] for row in rows("run", "episodes.jsonl")])
    with pytest.raises(qcade.UsageError, match="Give it again"):
        qcade.resume("run", steps=500)
    assert qcade.resume("run", steps=500, env=toys.Counter()).steps == 500
    assert (
        "eval_mean" in qcade.train(toys.Counter(), eval_env=toys.Counter(), **settings).metrics[-1]
    )


@pytest.mark.parametrize(
    ("given", "slots"),
    [
        ({"eval_episodes": 0}, [0, 1, 2, 3]),
        ({"eval_episodes": 0, "restore_steps": 0}, [0, 1, 2, 3]),
        # A second copy, and evaluation's first, are built once beforehand as a check.
        ({"eval_episodes": 2, "restore_steps": 0}, [0, 1, 1, 2, 3, 4, 4, 5]),
    ],
)
def test_a_factory_learns_its_slot_and_a_live_game_is_not_stepped_in_vain(given, slots):
    built, steps = [], []

    def make(slot):
        built.append(slot)
        count = lambda reward: steps.append(slot) or reward  # noqa: E731
        return gymnasium.wrappers.TransformReward(toys.Walk(), count)

    run = qcade.train(make, workers=0, **QUICK | given)
    assert built == slots
    assert run.steps == sum(slot < 4 for slot in steps)


class Torso(torch.nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(shape[0], 7), torch.nn.Dropout())

    def forward(self, x):
        return self.layers(x)


def test_a_users_own_torso():
    runs = [
        qcade.train("CartPole-v1", torso=torso, **QUICK).path
        for torso in (Torso, f"{__file__}:Torso")
    ]
    assert results(runs[0]) == results(runs[1])
    assert "members.0.torsos.vector.body.module.layers.0.weight" in results(runs[0])[0]
    assert qcade.load(runs[0]).act(np.zeros(4)) in (0, 1)


def test_a_default_replay_shrinks_and_a_requested_one_is_refused(monkeypatch, caplog):
    monkeypatch.setattr(machine, "memory_bytes", lambda: 700 * 2**20)

    def make():
        return toys.Sampled(spaces.Box(0, 255, (60, 60), np.uint8))

    run = qcade.train(make, **SHORT)
    assert "Using" in caplog.text
    assert "replay_size = 100000" not in (run.path / "config.toml").read_text()
    with pytest.raises(qcade.UsageError, match=r"Use --replay-size (\d+)") as caught:
        qcade.train(make, replay_size=100_000, **SHORT)
    qcade.train(make, replay_size=str(caught.value).split()[-3], **SHORT)


def test_container_limits_count(monkeypatch, tmp_path):
    (tmp_path / "memory.max").write_text("1000000\n")
    (tmp_path / "cpu.max").write_text("150000 100000\n")
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    assert (machine.memory_bytes(), machine.usable_cores()) == (1_000_000, 1)


def test_checkpoints_that_will_not_fit_are_refused(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    settings = QUICK | {"steps": 10**6, "episodes": 1}
    with pytest.raises(qcade.UsageError, match="--no-checkpoint-replay"):
        qcade.train("CartPole-v1", **settings)
    assert qcade.train("CartPole-v1", checkpoint_replay=False, **settings).stopped_by == "episodes"
