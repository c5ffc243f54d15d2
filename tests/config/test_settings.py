import dataclasses
import math
import tomllib
from pathlib import Path

import pytest

import qcade
from qcade import UsageError
from qcade.acting import ladder_powers
from qcade.config import reference
from qcade.config.files import read_file_settings, read_toml, to_toml
from qcade.config.presets import ABOUT
from qcade.config.resolve import over_file
from qcade.config.settings import Settings
from qcade.config.values import keywords, read_settings
from qcade.learning.schedules import epsilon_at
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
        ({"steps": "50.000"}, "as 50000"),
        ({"loss": "hubber"}, "Did you mean huber"),
        ({"steps": True}, "whole number"),
        ({"steps": "1e999999999"}, "whole number"),
        ({"hidden": [10**9]}, "at most 65,536"),
        ({"algo": "rainbw"}, "Did you mean rainbow"),
        ({"dueling": "maybe"}, "true or false"),
        ({"n-step": 2, "n_step": 3}, "given twice"),
        ({"optimizer_args": {"size": object()}}, "cannot hold"),
    ],
)
def test_bad_values(raw, message):
    with pytest.raises(UsageError, match=message):
        read_settings(raw)


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        ("lives left", ("lives left",)),
        ("pos[0],pos[1, 2], size (m)", ("pos[0]", "pos[1, 2]", "size (m)")),
        ("['a', 'b c']", ("a", "b c")),
        (["a, b"], ("a, b",)),
    ],
)
def test_names_in_a_list_stay_whole(typed, names):
    assert read_settings({"log_info": typed}) == {"log_info": names}


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("steps = 500k", "needs quotes"),
        ("env = CartPole-v1", "needs quotes"),
        ("dueling = False", "lower case"),
        ("lr = .001", "digit on each side"),
        ("env = \u201cPong\u201d", "curly"),
        ('env =\xa0"Pong"', "non-breaking"),
        ("env: Pong", "YAML"),
        (r'init_from = "C:\Users\me"', "single quotes"),
        ("hidden = (64, 64)", "square brackets"),
        ("steps = 1,000", "without commas"),
        ("seed = 2", "Correct that line"),
        ("lr 0.1", "Correct that line"),
    ],
)
def test_a_syntax_error_shows_its_line_and_only_a_true_hint(line, hint, tmp_path):
    path = tmp_path / "settings.toml"
    path.write_text(f"seed = 1\n{line}\ngamma = 0.5\n", "utf-8")
    with pytest.raises(UsageError, match=hint) as caught:
        read_toml(path)
    assert str(caught.value).endswith(line)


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


def test_a_named_preset_inherits_no_switch_from_auto():
    auto, dqn, plain = (
        vars(x) for x in (settings_for(ATARI), settings_for(ATARI, algo="dqn"), Settings())
    )
    switched_on = {name for name, value in auto.items() if value is True and not plain[name]}
    assert len(switched_on) > 3
    assert {name for name in switched_on if dqn[name]} == {"life_terminal"}


@pytest.mark.parametrize("algo", ["auto", "efficient"])
@pytest.mark.parametrize("given", [{"target_every": 5_000}, {"target_tau": 1e-4}], ids=str)
def test_a_stale_target_never_acts(algo, given):
    assert settings_for(VECTOR, algo=algo).act_with == "target"
    assert settings_for(VECTOR, algo=algo, **given).act_with == "online"


def test_a_zero_turns_off_only_its_own_setting():
    assert settings_for(VECTOR, algo="rainbow", td_lambda=0.0).n_step == 3
    assert settings_for(VECTOR, algo="dqn", target_tau=0.0).target_every > 0
    assert settings_for(VECTOR, target_every=0).target_tau > 0
    assert over_file({"n_step": 5}, {"td_lambda": 0})["n_step"] == 5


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
        ({"global_pool": 8}, "global_pool needs a torso"),
        ({"row_pool": 8}, "row_pool needs a table"),
        ({"reset_steps": 9, "init_from": "run"}, "reset_steps needs a replay"),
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


@pytest.mark.parametrize(
    ("limit", "threads"), [("1", 1), (" 1,4", 1), ("16", 2), ("0", 2), ("", 2)]
)
def test_the_default_threads_keep_to_omp_num_threads(monkeypatch, limit, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    spec = spec_of((84, 84), "image", "uint8")
    assert settings_for(spec, algo="dqn").threads == threads
    assert settings_for(spec, algo="dqn", threads=3).threads == 3


@pytest.mark.parametrize(
    ("given", "head", "atoms", "smoothed", "widened", "n_step"),
    [
        ({}, "categorical", 41, True, True, 1),
        ({"loss": "huber"}, "scalar", 1, False, True, 1),
        ({"value_smoothing": 0}, "scalar", 1, False, True, 1),
        ({"head": "categorical"}, "categorical", 51, False, True, 3),
        ({"head": "quantile"}, "quantile", 200, False, True, 3),
        ({"next_value": "soft"}, "categorical", 41, True, False, 1),
    ],
    ids=str,
)
def test_a_users_rule_displaces_autos_on_atari(given, head, atoms, smoothed, widened, n_step):
    found = settings_for(ATARI, **given)
    assert (found.head, found.atoms, found.n_step) == (head, atoms, n_step)
    assert (found.value_smoothing > 0, found.advantage_learning > 0) == (smoothed, widened)


@pytest.mark.parametrize(
    ("given", "pooled"),
    [({}, True), ({"torso": "mlp"}, False), ({"torso": "impala"}, False), ({"algo": "dqn"}, False)],
)
def test_auto_pools_a_grid_where_the_torso_can(given, pooled):
    grid = spec_of((10, 10, 4), "image", "bool")
    assert bool(settings_for(grid, **given).global_pool) == pooled


@pytest.mark.parametrize(
    ("given", "clip", "exponent", "normalized"),
    [
        ({}, 0, 0.5, True),
        ({"reward_exponent": 0.7}, 0, 0.7, True),
        ({"reward_clip": 0}, 0, 1, False),
        ({"reward_clip": 5}, 5, 1, False),
        ({"reward_scale": 0.1}, 1, 1, False),
        ({"reward_clip": 100, "reward_exponent": 0.7}, 100, 0.7, False),
        ({"algo": "dqn"}, 1, 1, False),
    ],
    ids=str,
)
def test_a_users_reward_settings_displace_autos_square_root(given, clip, exponent, normalized):
    found = settings_for(ATARI, **given)
    assert (found.reward_clip, found.reward_exponent) == (clip, exponent)
    assert found.normalize_returns == normalized


def test_ataris_recipe_follows_the_budget():
    short, usual, long = (settings_for(ATARI, steps=x) for x in (200_000, 1_000_000, 4_000_000))
    assert [x.lr_steps for x in (short, usual, long)] == [200_000, 1_000_000, 4_000_000]
    assert short.replay_size < usual.replay_size < long.replay_size
    assert short.hidden == usual.hidden < long.hidden
    assert settings_for(ATARI, gamma=0.9).gamma_steps == 0
