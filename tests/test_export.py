import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces

import qcade
from qcade.nets.bodies import WindowMaximum
from tests import toys

JOYSTICK = spaces.MultiDiscrete([2, 2])
SCREEN = spaces.Box(0, 255, (37, 41), np.uint8)
PARTS = spaces.Dict(
    board=spaces.Box(0, 1, (6, 6, 2), bool),
    turn=spaces.Discrete(3, start=1),
    place=spaces.Box(-1, 1, (2,), np.float64),
)
TABLE = spaces.Dict(cars=spaces.Box(-1, 1, (4, 3)), turn=spaces.Discrete(3))
PIXELS = {"env": lambda: toys.Sampled(SCREEN, JOYSTICK), "frame_stack": 3}
MEMORY = {"memory_size": 6, "window": 4}
MODELS = {
    "vector": {"env": "CartPole-v1", "dueling": True, "normalize": True, "reward_scale": 0.5},
    "pixel": {**PIXELS, "torso": "nature", "center_frames": True},
    "recurrent": {**MEMORY, "memory": "lstm", "feedback": True, "value_rescaling": True},
    "quantile": {"env": "CartPole-v1", "head": "quantile", "atoms": 5, "noisy": True},
}
RARER = {
    "parts": {"env": lambda: toys.Sampled(PARTS, JOYSTICK), "torso": "grid", "frame_stack": 2},
    "impala": {**PIXELS, "torso": "impala", "head": "implicit", "atoms": 4, "layer_norm": True},
    "board": {"env": lambda: toys.Sampled(PARTS, spaces.Discrete(37)), "torso": "board"},
    "table": {"env": lambda: toys.Sampled(TABLE, JOYSTICK), "row_pool": 4, "frame_stack": 2},
    "discrete": {"env": "FrozenLake-v1", "head": "categorical", "atoms": 7},
    "clipped": {**MEMORY, "memory": "gru", "next_value": "clipped"},
}
CASES = [pytest.param(settings, id=name) for name, settings in MODELS.items()] + [
    pytest.param(settings, id=name, marks=pytest.mark.slow) for name, settings in RARER.items()
]


TINY = dict(
    algo="dqn", steps=60, learning_starts=40, replay_size=500, hidden=[8], batch_size=4, num_envs=1,
    eval_episodes=0, out="run",
)  # fmt: skip


def train(env=toys.Walk, **settings):
    return qcade.train(env, **TINY | settings)


@pytest.mark.parametrize("settings", CASES)
def test_onnxruntime_gives_the_agents_values(cli, settings):
    agent = train(**settings).agent
    status, output, messages = cli("export", "run", "--out", "a.onnx", "--json")
    assert (status, messages) == (0, "")
    assert b"site-packages" not in Path("a.onnx").read_bytes()
    session, ports = onnxruntime.InferenceSession("a.onnx"), json.loads(output)
    types = {name: kind.split()[0] for name, kind in ports["inputs"].items()}
    actions = json.loads(session.get_modelmeta().custom_metadata_map["action_values"])
    state = {
        port.name: np.zeros([1, *port.shape[1:]], types[port.name])
        for port in session.get_inputs()
        if f"next_{port.name}" in ports["outputs"]
    }
    assert (agent.network.inputs, agent.network.outputs) == ([*types], [*ports["outputs"]])
    env = agent.make_env()
    obs, reward, action = env.reset(seed=3)[0], 0.0, 0
    for step in range(6):
        parts = {f"obs.{k}": x for k, x in obs.items()} if isinstance(obs, dict) else {"obs": obs}
        given = {name: np.asarray(value)[None] for name, value in parts.items()}
        if "reward" in types:
            given |= {"reward": np.float32([reward]), "prev_action": np.array([action])}
        found = dict(zip(ports["outputs"], session.run(None, given | state), strict=True))
        seen = {"reward": reward, "prev_action": actions[action]}
        assert found["q_values"][0] == pytest.approx(agent.q_values(obs, **seen), 1e-4, 1e-5)
        agent.act(obs, **seen)
        state, action = {name: found[f"next_{name}"] for name in state}, step % 2
        obs, reward, *_ = env.step(actions[action])


@pytest.mark.parametrize("shape", [(11, 11), (5, 14)])
def test_pooling_by_indexing_equals_pytorchs(shape, monkeypatch):
    monkeypatch.setattr("qcade.nets.bodies.is_plain_host_tensor", lambda x: False)
    x = torch.randn(2, 3, *shape, generator=torch.Generator().manual_seed(0))
    assert WindowMaximum(6)(x).equal(torch.nn.AdaptiveMaxPool2d(6)(x))


@pytest.mark.slow
def test_a_torso_that_cannot_be_traced_writes_nothing(cli):
    Path("own.py").write_text(
        "import torch\n"
        "class Torso(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        return x if x.sum() > 0 else -x\n"
    )
    train(torso="own.py:Torso")
    status, _, messages = cli("export", "run", "--out", "a.onnx")
    assert (status, messages.count("\n"), Path("a.onnx").exists()) == (1, 2, False)
