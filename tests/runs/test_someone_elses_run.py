import json
import math
import shutil
from pathlib import Path

import numpy as np
import platformdirs
import pytest
import safetensors
from safetensors.numpy import load_file, save_file

import qcade
from qcade.state import pack, unpack
from tests.builders import QUICK, as_flags

GAME = """
import pathlib, gymnasium, torch
pathlib.Path("imported").touch()
def game(): return gymnasium.make("CartPole-v1")
def torso(shape): return torch.nn.Linear(shape[0], 5)
"""


def forget_trust():
    shutil.rmtree(platformdirs.user_config_path("qcade"))


@pytest.mark.parametrize(
    "setting", [{"env": "game.py:game"}, {"env": "CartPole-v1", "torso": "game.py:torso"}], ids=str
)
@pytest.mark.parametrize(
    "command", ["eval run", "resume run --steps 450", "train --config run/config.toml --out new"]
)
def test_a_run_imports_code_only_once_trusted(cli, setting, command):
    Path("game.py").write_text(GAME)
    qcade.train(out="run", **setting, **QUICK)
    assert cli("eval", "run")[0] == 0
    forget_trust()
    Path("imported").unlink()
    Path("game.py").write_text(GAME + "# as it arrives on another machine")
    status, _, messages = cli(*command.split())
    assert status == 2
    assert str(Path("game.py").resolve()) in messages
    assert "--trust" in messages
    assert not Path("imported").exists()
    assert cli(*command.split(), "--trust")[0] == cli("eval", "run")[0] == 0
    assert Path("imported").exists()


def test_a_module_in_a_settings_file_needs_trust(cli, monkeypatch, tmp_path):
    Path("strangers_module.py").write_text(GAME)
    monkeypatch.syspath_prepend(tmp_path)
    Path("settings.toml").write_text('env = "strangers_module:CartPole-v1"')
    command = ("train", "--config", "settings.toml", *as_flags(QUICK))
    assert "strangers_module.py" in cli(*command)[2]
    assert not Path("imported").exists()
    assert cli(*command, "--trust")[0] == 0


def test_an_agent_loads_and_acts_without_its_environment():
    Path("game.py").write_text(GAME)
    shutil.copy(qcade.train("game.py:game", **QUICK).path / "model.safetensors", "alone")
    forget_trust()
    agent = qcade.load("alone")
    assert agent.q_values(np.zeros(4)).shape == (2,)
    with pytest.raises(qcade.UsageError, match="--trust"):
        agent.make_env()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda about: about.update(format=2), "Upgrade qcade"),
        (lambda about: about["settings"].update(hidden=[65_536] * 64), "do not fit"),
        (lambda about: about["spec"]["fields"][0].update(shape=[10**12]), "must hold"),
        (lambda about: about["spec"]["actions"].update(sizes=[10**12]), "the limit"),
        (lambda about: about.update(checksum=0), "damaged"),
        (lambda about: about.pop("spec"), "damaged"),
    ],
)
def test_a_models_claims_are_checked_before_anything_is_allocated(edit, message):
    path = qcade.train("CartPole-v1", **QUICK).path / "model.safetensors"
    with safetensors.safe_open(path, "np") as file:
        about = json.loads(file.metadata()["qcade"])
    edit(about)
    save_file(load_file(path), "edited", {"qcade": json.dumps(about)})
    with pytest.raises(qcade.UsageError, match=message):
        qcade.load("edited")


def test_states_keep_their_types_without_pickle():
    state = {
        3: (1, [b"x", None]),
        "set": {(1, 2)},
        "far": math.inf,
        "big": 2**100,
        "small": np.int8(4),
    }
    arrays = {}
    again = unpack(json.loads(json.dumps(pack(state, arrays))), arrays)
    assert again == state
    assert type(again["small"]) is np.int8
    with pytest.raises(TypeError, match="cannot be stored"):
        pack({"thing": np.array([object()])}, {})
