import dataclasses
import math
import tomllib
from pathlib import Path

import pytest

import qcade
from qcade import UsageError
from qcade.acting import epsilon_at, ladder_powers
from qcade.config import reference
from qcade.config.files import read_file_settings, read_toml, to_toml
from qcade.config.presets import ABOUT
from qcade.config.resolve import over_file
from qcade.config.settings import Settings
from qcade.config.values import keywords, read_settings
from tests.builders import settings_for, spec_of

VECTOR = spec_of()
ATARI = spec_of((84, 84), "image", "uint8", family="atari")


@pytest.mark.parametrize("typed", ["1e6", "1_000_000", "1M", "1000k", "1,000,000", " 1m ", 1e6])
def test_counts_as_people_write_them(typed):
    assert read_settings({"Replay-Size": typed}) == {"replay_size": 1_000_000}


@pytest.mark.parametrize("typed", ["64,32", "64 32", "[64, 32]", [64, 32], (64.0, "32")])
def test_lists(typed):
    assert read_settings({"hidden": typed}) == {"hidden": (64, 32)}


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        ({"gama": 1}, "Did you mean gamma"),
        ({"gamma": 1.5}, "at most 1"),
        ({"gamma": "0,99"}, "must be a number"),
        ({"lr": math.nan}, "must be a number"),
        ({"lr": 0}, "above 0"),
        ({"steps": 1.5}, "whole number"),
        ({"steps": True}, "whole number"),
        ({"steps": "1e999999999"}, "whole number"),
        ({"hidden": [10**9]}, "at most 65,536"),
        ({"algo": "rainbw"}, "Did you mean rainbow"),
        ({"dueling": "maybe"}, "true or false"),
        ({"n-step": 2, "n_step": 3}, "given twice"),
        ({"env_args": {"size": object()}}, "cannot hold"),
    ],
)
def test_bad_values(raw, message):
    with pytest.raises(UsageError, match=message):
        read_settings(raw)


def test_environment_keywords():
    pairs = [
        "size=5",
        "windy=TRUE",
        "map=4x4",
        "crop.Pong=[1,2]",
        "crop.Boxing=known",
        "level=1-1",
        "q=a=b",
    ]
    assert keywords("env_args", pairs) == {
        "size": 5, "windy": True, "map": "4x4", "crop": {"Pong": [1, 2], "Boxing": "known"},
        "level": "1-1", "q": "a=b",
    }  # fmt: skip


def test_a_file_from_windows(tmp_path):
    path = tmp_path / "réglages 1.toml"
    path.write_bytes('\ufeffalgo = "DQN"\r\nn-step = 3\r\nsteps = "5k"\r\n'.encode())
    assert read_file_settings(read_toml(path), path) == {"algo": "dqn", "n_step": 3, "steps": 5000}


@pytest.mark.parametrize("spec", [VECTOR, ATARI], ids=["vector", "atari"])
@pytest.mark.parametrize("algo", ABOUT)
@pytest.mark.parametrize(
    "given", [{}, {"memory": "gru", "minutes": 1.0}, {"memory": "none"}], ids=str
)
def test_a_stored_config_resolves_to_itself(algo, spec, given):
    settings = settings_for(spec, algo=algo, **given)
    stored = read_file_settings(tomllib.loads(to_toml(settings)), Path("config.toml"))
    assert settings_for(spec, **stored) == settings


def test_a_key_that_a_stored_file_lacks_is_not_filled_by_the_preset():
    stored = read_file_settings({"format": 1, "algo": "auto", "device": "cpu"}, Path("config.toml"))
    assert not settings_for(VECTOR, **stored).dueling
    assert settings_for(VECTOR, algo="auto").dueling


def test_dqn_on_atari_has_the_papers_settings_and_none_of_autos():
    found = dataclasses.asdict(settings_for(ATARI, algo="dqn"))
    paper = dict(
        batch_size=32, replay_size=10**6, frame_stack=4, target_every=10_000, gamma=0.99, lr=2.5e-4,
        steps_per_update=4, optimizer="rmsprop", epsilon_end=0.1, epsilon_steps=10**6, n_step=1,
        learning_starts=50_000, dueling=False, layer_norm=False, center_frames=False, td_lambda=0,
    )  # fmt: skip
    assert {name: found[name] for name in paper} == paper


def test_later_layers_displace_what_conflicts():
    chosen = settings_for(ATARI, n_step=3, target_every=100)
    assert (chosen.td_lambda, chosen.target_tau, chosen.window, chosen.select_exponent) == (
        0,
        0,
        1,
        0,
    )
    assert settings_for(VECTOR, algo="r2d2", td_lambda=0.8).n_step == 1
    assert settings_for(ATARI, head="quantile").td_lambda == 0
    assert over_file({"td_lambda": 0.9, "lr": 1}, {"n_step": 2}) == {
        "td_lambda": 0,
        "lr": 1,
        "n_step": 2,
    }
    with pytest.raises(UsageError, match="half apply"):
        over_file({"algo": "dqn"}, {"algo": "double"})


def test_other_budgets_leave_the_presets_steps_to_size_the_schedules():
    chosen = settings_for(VECTOR, minutes=1.0)
    assert (chosen.steps, chosen.epsilon_steps) == (None, settings_for(VECTOR).epsilon_steps)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"n_step": 3, "td_lambda": 0.5}, "two kinds of return"),
        ({"algo": "qrdqn", "td_lambda": 0.5}, "scalar head"),
        ({"algo": "pqn", "prioritized": True}, "no replay"),
        ({"algo": "pqn", "next_value": "clipped"}, "one network"),
        ({"algo": "r2d2", "window": 8, "burn_in": 9}, "longer than the window"),
        ({"algo": "drqn", "replay_size": 50}, "cannot hold one window"),
        ({"burn_in": 1}, "need a memory"),
        ({"torso": "nature"}, "needs images"),
        ({"stop_at": 1.0, "eval_every": 0}, "evaluations, which are off"),
    ],
)
def test_refused_combinations(given, message):
    with pytest.raises(UsageError, match=message):
        settings_for(VECTOR, **given)


def test_epsilon():
    linear = Settings(epsilon_start=0.9, epsilon_end=0.1, epsilon_steps=100)
    assert [epsilon_at(step, linear) for step in (0, 50, 999)] == pytest.approx([0.9, 0.5, 0.1])
    falling = dataclasses.replace(linear, epsilon_schedule="exponential")
    assert epsilon_at(100, falling) == pytest.approx(0.1 + 0.8 / math.e)
    assert ladder_powers(3).tolist() == [1, 4.5, 8]


def test_the_reference_page_is_current():
    page = Path(__file__).parents[2] / "docs/settings.md"
    assert page.read_text() == reference.page(), "run make docs"


def test_choices_give_way_to_the_users():
    assert settings_for(VECTOR, replay_size=60).num_envs == 3
    assert settings_for(ATARI, algo="rainbow", noisy=False).epsilon_start == 1
    assert settings_for(VECTOR, epsilon_start=0.0).epsilon_end == 0


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[2].glob("examples/*.toml")), ids=lambda path: path.name
)
def test_every_example_resolves_to_what_it_says(path):
    if "qcade sweep" in path.read_text():
        sweep = qcade.sweep(path, dry_run=True)
        assert len(sweep.trials) > 1 and not sweep.skipped
        return
    given = read_file_settings(read_toml(path), path)
    chosen = vars(settings_for(VECTOR if "CartPole" in given["env"] else ATARI, **given))
    assert {name: chosen[name] for name in given} == given
