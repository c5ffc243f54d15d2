"""Every preset and feature on a GPU: captured equals eager, and resumes exactly."""

import pkgutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import qcade
from benchmarks.teachers import write_dataset
from qcade.config.presets import ABOUT
from qcade.envs.terms import Terms
from qcade.video.playthrough import Playthrough
from tests.builders import QUICK, results
from tests.devices.games import Growing
from tests.learning.test_extension import OWN, RULES

TINY = QUICK | dict(
    device="cuda", steps=128, learning_starts=40, steps_per_update=8, batch_size=8, hidden=[8],
    replay_size=96, eval_every=64, log_every=32, workers=0, lr_steps=128, epsilon_steps=100,
)  # fmt: skip
WINDOWS = dict(window=4, memory_size=8)
PRESETS = {
    "auto": dict(window=4, block_updates=3),
    "efficient": dict(window=4, block_updates=3),
    "drqn": WINDOWS | dict(n_step=2),
    "r2d2": WINDOWS | dict(burn_in=2, n_step=2),
    "pqn": dict(window=4, replay_size=None),
}
AUTO = PRESETS["auto"] | dict(curiosity=0)
LATE = AUTO | dict(kind="late", eval_episodes=0)
CURIOUS = AUTO | dict(curiosity=1, curiosity_rewards=0, steps_per_update=16, steps=96)
# Each feature's settings, and a function that the run must reach.
FEATURES = {
    "moving scales": (LATE, "learning.scales.Scales._rescale"),
    "moving support": (
        LATE | dict(head="categorical", n_step=2), "learning.scales.Scales._move_logits"
    ),
    "curiosity": (CURIOUS | dict(kind="mixed"), "learning.curiosity.Novelty.bonus"),
    "returns": (
        dict(algo="dqn", n_step=3, cut_n_step=True, gamma_steps=100, target_every=32),
        "learning.targets.follows_greedy",
    ),
    "gaps": (
        AUTO | dict(env="CartPole-v1", advantage_learning=0.5, advantage_cap=0.1),
        "learning.next_values.widening",
    ),
    "histogram": (
        AUTO | dict(kind="pixels", value_smoothing=0.75, frame_stack=2, frame_differences=2),
        "learning.losses.gaussian_histogram",
    ),
    "conv_norm": (
        AUTO | dict(kind="pixels", conv_norm=True, frame_stack=2, select_exponent=0.8),
        "nets.bodies._ChannelNorm.forward",
    ),
    "global_pool": (AUTO | dict(kind="ids", global_pool=4), "nets.bodies._PixelsAndPooled.forward"),
    "row_pool": (AUTO | dict(kind="table", row_pool=4), "nets.tables.EntriesAndPooled.forward"),
    "bfloat16": (AUTO | dict(kind="planes", precision="bfloat16"), "nets.encoders.Image.calibrate"),
    "categories": (AUTO | dict(kind="ids"), "nets.encoders.CategoryGrid.forward"),
    "impala": (
        dict(algo="dqn", kind="pixels", torso="impala", batch_size=2, steps_per_update=16, steps=80,
             eval_episodes=0),
        "nets.bodies.WindowMaximum.forward",
    ),
    "two players": (
        AUTO | dict(env="TicTacToe", opponent="plan:2"), "planning.matches.training_match"
    ),
    "board": (AUTO | dict(env="ConnectFour"), "nets.boards.OpenLines.calibrate"),
    "own LSTM": (dict(algo="dqn", torso="rules.py:Reader"), "nets.bodies._Contiguous.forward"),
}  # fmt: skip
TORSO = """
class Reader(torch.nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.lstm = torch.nn.LSTM(1, 4, batch_first=True)
    def forward(self, x):
        return self.lstm(x[..., None])[0][:, -1]
"""


@pytest.fixture(autouse=True)
def rules():
    Path("rules.py").write_text(RULES + TORSO)


@pytest.fixture(params=["fake", "real"])
def cuda(request, monkeypatch):
    """Counts the replays of graphs."""
    if request.param == "fake":
        return request.getfixturevalue("gpu")
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    counts, replay = SimpleNamespace(replays=0), torch.cuda.CUDAGraph.replay

    def counted(graph):
        counts.replays += 1
        replay(graph)

    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", counted)
    monkeypatch.setitem(TINY, "deterministic", True)
    return counts


def train(out, env=Growing, kind=None, **given):
    settings = {name: x for name, x in (TINY | given).items() if x is not None}
    return qcade.train(env, out=out, env_args={"kind": kind} if kind else {}, **settings)


def check(cuda, caplog, **given):
    """Eager and straight, against captured and resumed."""
    eager = train("eager", capture=False, **given)
    assert eager.updates >= 2 and not cuda.replays
    stopped = train("captured", on_metrics=lambda row: not row["updates"], **given)
    assert 0 < stopped.updates < eager.updates
    qcade.resume("captured", env=given.get("env", Growing))
    assert "capture failed" not in caplog.text
    assert results("captured") == results("eager")
    return eager


@pytest.mark.parametrize(
    "algo", [x if x == "rainbow" else pytest.param(x, marks=pytest.mark.slow) for x in ABOUT]
)
def test_a_preset(cuda, caplog, algo):
    run = check(cuda, caplog, algo=algo, **PRESETS.get(algo, {}))
    assert cuda.replays > run.updates + run.steps // TINY["num_envs"]


@pytest.mark.slow
@pytest.mark.parametrize("name", FEATURES)
def test_a_feature(cuda, caplog, monkeypatch, name):
    (given, target), calls = FEATURES[name], []
    function = pkgutil.resolve_name(f"qcade.{target}")
    monkeypatch.setattr(f"qcade.{target}", lambda *args: calls.append(1) or function(*args))
    run = check(cuda, caplog, **given)
    assert calls
    assert cuda.replays > run.updates + run.steps // TINY["num_envs"]


@pytest.mark.slow
def test_a_reset(cuda, caplog, monkeypatch):
    monkeypatch.setattr("qcade.training.resets.Resets.due", lambda self: True)
    check(cuda, caplog, reset_steps=100, **AUTO)


@pytest.mark.slow
def test_the_users_own_rules(cuda, caplog):
    check(cuda, caplog, env="CartPole-v1", algo="dqn", **OWN)


@pytest.mark.slow
@pytest.mark.parametrize(
    "given",
    [
        AUTO | dict(demos="data", demo_updates=2, margin_steps=100),
        PRESETS["r2d2"] | dict(algo="r2d2", demos="data", demo_updates=2),
        dict(offline="data", steps=64),
    ],
    ids=["demos", "demos with priorities and memory", "offline"],
)
def test_a_dataset(cuda, caplog, given):
    write_dataset(Path("data"), "CartPole-v1", lambda env, obs, draw: draw.integers(2), episodes=4)
    run = check(cuda, caplog, env="CartPole-v1", **given)
    assert cuda.replays > run.updates


@pytest.mark.slow
def test_a_replay_that_stays_on_the_host(gpu, caplog):
    gpu.total = 10**9
    check(gpu, caplog, algo="r2d2", **PRESETS["r2d2"])
    assert "stays on the host" in caplog.text


@pytest.mark.parametrize("kind", ["vector", "pixels", "mixed"])
def test_a_loaded_agent_acts_and_shows_saliency_as_on_the_cpu(cuda, kind):
    train("run", kind=kind, device="cpu", steps=48, frame_stack=2, memory="gru", **WINDOWS)
    found = []
    for device in ("cpu", "cuda"):
        agent = qcade.load("run", device=device, env=Growing)
        assert agent._network.device.type == device
        play = Playthrough(agent._network, agent._source(), Terms())
        play.step(play.now.action)
        values = agent.q_values(agent.make_env().reset(seed=0)[0])
        maps = [heat.ravel() for heat in play.saliency(play.now).values()]
        found.append(np.concatenate([values, *maps]))
    assert torch.cuda.memory_allocated() if isinstance(cuda, SimpleNamespace) else cuda.allocated
    assert found[1] == pytest.approx(found[0], abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "given",
    [
        dict(algo="btr", frame_stack=2),
        PRESETS["r2d2"] | dict(algo="r2d2"),
        FEATURES["moving support"][0],
        CURIOUS | dict(frame_stack=2),
        FEATURES["impala"][0],
    ],
    ids=["btr", "r2d2", "moving support", "curiosity", "impala"],
)
def test_mps_learns_from_a_replay_on_the_host(mps, given):
    assert train("run", **given | {"device": "mps"}).updates >= 2
    assert mps.reserved > 0
