import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import qcade
from tests import toys
from tests.builders import as_flags, results
from tests.envs import games
from tests.envs.games import TINY
from tests.envs.test_runner import play, running


@pytest.fixture(autouse=True)
def own_registry():
    yield
    gymnasium.registry.pop("Mine-v0", None)


def command(*words):
    done = subprocess.run(
        [sys.executable, "-m", "qcade", *map(str, words), "--json"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_an_id_that_a_script_registered_reaches_a_worker():
    gymnasium.register("Mine-v0", toys.Counter, kwargs={"length": 2})
    with running(lambda: gymnasium.make("Mine-v0"), workers=1, log_info=("pid",)) as runner:
        episode = play(runner, 3)[1][0]
    assert episode.length == 2 and episode.info["pid"] != os.getpid()


def test_a_run_remembers_how_its_id_was_registered(cli, tmp_path_factory, monkeypatch):
    gymnasium.register("Mine-v0", games.Keywords, max_episode_steps=3, kwargs={"goal": (2, 2)})
    assert qcade.train("Mine-v0", out="run", **TINY).score == 3
    del gymnasium.registry["Mine-v0"]
    assert qcade.evaluate("run", 2).mean == qcade.resume("run", steps=70).score == 3
    assert qcade.train(config="run/config.toml").score == 3
    elsewhere = tmp_path_factory.mktemp("another user")
    monkeypatch.setattr("platformdirs.user_config_path", lambda name: elsewhere)
    assert "--trust" in cli("eval", "run")[2]
    assert qcade.evaluate("run", 2, env=f"{games.__file__}:Keywords").mean == 3


def test_a_class_that_no_file_holds_is_asked_for():
    gymnasium.register("Mine-v0", type("Local", (games.Five,), {}))
    qcade.train("Mine-v0", out="run", **TINY)
    del gymnasium.registry["Mine-v0"]
    with pytest.raises(qcade.UsageError, match=r"registered by the script.*file\.py:Local"):
        qcade.evaluate("run")


def test_an_unknown_id_mentions_its_package():
    with pytest.raises(qcade.UsageError, match="package:Nowhere-v0"):
        qcade.make("Nowhere-v0")


def test_a_move_is_undone_where_workers_would_play_another_game(monkeypatch, caplog):
    Path("tuned_game.py").write_text(
        "from tests.toys import Counter\nLENGTH = 50\n"
        "def make(): return Counter(LENGTH, pause=0.002)"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    module = importlib.import_module("tuned_game")
    module.LENGTH = 8
    with running(module.make, 2, workers=None) as runner:
        rows, episodes = play(runner, 9)
    del sys.modules["tuned_game"]
    assert [episode.length for episode in episodes] == [8, 8]
    assert np.array_equal(rows["age"][:, 0], range(9))
    assert "LENGTH in" in caplog.text


@pytest.mark.slow
def test_a_guarded_scripts_own_class_is_found_again():
    Path("script.py").write_text(
        f"""{Path(games.__file__).read_text()}
gymnasium.register("Mine-v0", "__main__:Keywords", kwargs={{"goal": (2, 2)}})
if __name__ == "__main__":
    import qcade
    qcade.train("Mine-v0", out="run", workers=1, **TINY)
"""
    )
    subprocess.run([sys.executable, "script.py"], check=True)
    assert command("eval", "run")["mean"] == 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "env_id", "kinds"),
    [
        ("minigrid", "MiniGrid-Empty-5x5-v0", [("discrete", 0), ("image", 16)]),
        ("highway_env", "highway-fast-v0", [("vector", 0)]),
        ("gym_anytrading", "stocks-v0", [("vector", 0)]),
    ],
)
def test_real_packages_by_id_alone(package, env_id, kinds):
    if not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed")
    settings = TINY | dict(workers=1, max_episode_steps=8, eval_episodes=1, epsilon_steps=9)
    settings |= dict(steps=14, learning_starts=10)
    command("train", env_id, "--out", "run", *as_flags(settings))
    assert command("resume", "run", "--steps", 30)["resumed_from"] == 14
    assert command("eval", "run", "--episodes", 1)["lengths"][0] <= 8
    straight = qcade.train(env_id, **settings | {"steps": 30, "workers": 0})
    assert results(straight.path)[0] == results("run")[0]
    assert [(x.kind, x.categories) for x in straight.agent._network.spec.fields] == kinds
