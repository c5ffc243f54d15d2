"""What `auto` does for a task that nobody tuned it for: budgets, curiosity and warnings."""

import time

import gymnasium
import numpy as np
import pytest
import torch

import qcade
from qcade.config.resolve import resolve
from qcade.config.settings import Settings
from qcade.learning.curiosity import NoveltyLearner
from qcade.learning.schedules import gamma_at
from qcade.training.diagnosis import diagnose
from qcade.training.progress import Progress
from qcade.training.recorder import Recorder
from tests import toys
from tests.builders import QUICK, results, ring_of, settings_for, spec_of

VECTOR = spec_of()


class Lock(gymnasium.Env):
    """Pays 1 for ten right moves in a row, which cost 0.01 each. A wrong one ends it for free."""

    CODE = (2, 0, 0, 1, 2, 1, 0, 2, 2, 1)
    observation_space = gymnasium.spaces.Discrete(len(CODE) + 1)
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        right = action == self.CODE[self.place]
        self.place = self.place + 1 if right else 0
        won = self.place == len(self.CODE)
        return self.place, won - (0.01 if right else 0.0), won or not right, False, {}


def test_a_small_budget_learns_early_and_often_and_a_large_one_grows():
    small, usual, large = (settings_for(VECTOR, steps=x) for x in (5_000, 200_000, 5_000_000))
    assert small.learning_starts <= 250
    assert small.steps / small.steps_per_update >= 4_000
    assert large.hidden > usual.hidden and large.replay_size > usual.replay_size
    assert large.lr < usual.lr


def test_the_clock_is_read_only_when_minutes_is_the_sole_budget():
    def fitted(seconds, **given):
        return resolve({"device": "cpu", **given}, VECTOR, 2, time_step=lambda: 1 * seconds)

    slow, quick = fitted(0.07, minutes=5.0), fitted(1e-5, minutes=5.0)
    assert slow.steps is None
    assert slow.learning_starts < 400 and slow.lr_steps < 10_000 < 100_000 < quick.lr_steps
    assert fitted(None, minutes=5.0, steps=9_000) == settings_for(VECTOR, minutes=5.0, steps=9_000)


def test_the_bonus_counts_arrivals_and_is_centred():
    spec = spec_of((1,), dtype="bool")
    ring = ring_of(spec, [{"obs.obs": index == 2} for index in range(5)])
    novelty = NoveltyLearner(Settings(device="cpu"), spec, ring).novelty
    novelty.count_new_rows()
    novelty.count_new_rows()
    assert novelty.visits({"obs.obs": torch.tensor([[False], [True]])}).tolist() == [4, 1]
    bonus = novelty.bonus({"obs.obs": torch.tensor([False, False, False, True]).view(4, 1, 1, 1)})
    assert (bonus / bonus.max()).flatten().tolist() == pytest.approx([-1 / 3] * 3 + [1], abs=1e-5)


@pytest.mark.slow
def test_curiosity_opens_a_lock_and_stays_out_of_the_values():
    settings = dict(steps=8_000, hidden=[32], batch_size=64, steps_per_update=8, gamma=0.9, lr=3e-3)
    run = qcade.train(Lock, **settings)
    assert run.score == pytest.approx(0.9)
    assert run.agent.q_values(0) == pytest.approx([0, 0, 0.9**9 - 0.1 * (1 - 0.9**10)], abs=0.06)
    assert qcade.train(Lock, curiosity=0, **settings).score <= 0


def test_curiosity_leaves_a_dense_task_untouched():
    qcade.train(toys.Match, out="default", **QUICK)
    qcade.train(toys.Match, out="off", curiosity=0, **QUICK)
    qcade.train(toys.Match, out="asked", curiosity=1, **QUICK)
    assert results("default") == results("off") != results("asked")


@pytest.mark.parametrize("more", [{}, {"memory": "gru", "window": 4, "frame_stack": 2}], ids=str)
def test_curiosity_resumes_exactly(more):
    settings = QUICK | more | {"steps_per_update": 12}
    qcade.train(Lock, out="straight", **settings)
    qcade.train(Lock, out="parts", on_metrics=lambda row: row["step"] < 200, **settings)
    qcade.resume("parts")
    assert results("parts") == results("straight")


def test_evaluation_keeps_to_its_share_and_the_last_one_is_longer():
    settings = dict(steps=3_000, learning_starts=3_000, eval_every=30, eval_share=0.2)
    rows = [row for row in qcade.train(toys.Match, **settings).metrics if "eval_mean" in row]
    assert 600 < 3 * sum(row["eval_episodes"] for row in rows[:-1]) <= 750 + 30
    assert rows[-1]["eval_episodes"] == 100


@pytest.mark.parametrize("algo", ["auto", "drqn"])
@pytest.mark.parametrize("family", ["atari", "mario"])
def test_a_short_run_on_an_emulator_is_scored_on_fewer_episodes(algo, family):
    spec = spec_of((84, 84), "image", "uint8", family=family)
    budgets = (3_000, 30_000, 1_000_000)
    assert [settings_for(spec, algo=algo, steps=x).eval_episodes for x in budgets] == [3, 6, 10]
    assert settings_for(spec, algo=algo, steps=3_000, eval_episodes=8).eval_episodes == 8
    assert settings_for(VECTOR, algo=algo, steps=3_000).eval_episodes == 10


@pytest.mark.parametrize(
    "game", [{"family": "mario"}, {"family": "atari", "parts": ("Pong", "Boxing")}], ids=str
)
def test_mario_and_pairs_follow_the_budget_and_limit_their_evaluation(game):
    settings = settings_for(spec_of((84, 84), "image", "uint8", **game), steps=800_000)
    assert (settings.lr_steps, settings.replay_size) == (800_000, 200_000)
    assert settings.feedback and settings.eval_share == 0.05


def test_a_pair_of_games_is_expected_to_make_half_the_steps_in_a_given_time():
    def schedule(*parts):
        spec = spec_of((52, 40), "image", "uint8", family="atari", parts=parts)
        return resolve({"device": "cpu", "minutes": 20}, spec, 2, time_step=lambda: 1e-4).lr_steps

    assert (schedule("reward"), schedule("Pong", "Boxing")) == (1_600_000, 800_000)


@pytest.mark.parametrize(("cores", "steps"), [(1, 200_000), (2, 400_000), (16, 470_000)])
def test_a_slow_emulator_is_expected_to_share_every_core_with_the_learner(cores, steps):
    # An update on 3.4 times Atari's pixels takes 68 ms. So of each step's 10 ms, 4.24 are the
    # learner's, which cannot be spread over cores.
    spec = spec_of((84, 84), "image", "uint8", family="mario")
    settings = resolve({"device": "cpu", "minutes": 40}, spec, cores, time_step=lambda: 0.00576)
    assert settings.lr_steps == steps


def test_an_evaluation_ends_early_only_when_it_is_far_from_stopping_the_run():
    def evaluations(out, **given):
        settings = dict(steps=3_000, learning_starts=3_000, eval_every=1_000, eval_episodes=20)
        rows = qcade.train(toys.Match, out=out, eval_epsilon=1, **settings, **given).metrics
        return [(row["eval_episodes"], row["eval_mean"]) for row in rows if "eval_mean" in row]

    whole = evaluations("whole")
    hopeless = evaluations("hopeless", stop_at=4, eval_probe=3)
    assert [count for count, _ in hopeless] == [3, 3, 20] and hopeless[-1] == whole[-1]
    # Random play makes 2 of 3 in half of its episodes, though it averages less.
    assert evaluations("near", stop_at=2, eval_probe=10) == whole


def test_a_probe_ends_with_its_first_episode_that_reaches_the_goal():
    steps = []

    class Counted(toys.Match):
        def step(self, action):
            steps.append(action)
            return super().step(action)

    def steps_played(probe):
        steps.clear()
        settings = dict(steps=3_000, eval_every=1_000, eval_episodes=20, eval_num_envs=1)
        qcade.train(Counted, out=f"probe{probe}", stop_at=0, eval_probe=probe, **settings)
        return len(steps)

    assert steps_played(10) - steps_played(0) == 3  # one episode, since every return is at least 0


@pytest.mark.parametrize(
    ("row", "known", "message"),
    [
        ({"updates": 0}, {}, "No update"),
        ({}, {"largest_reward": 0.0}, "No reward"),
        ({"q_mean": -400}, {}, "diverging"),
        ({"eval_mean": 2.5}, {}, "no better than the 2.00 of random"),
        ({"eval_mean": 9}, {"best": 20}, "far below the best"),
        ({"eval_mean": 18, "q_mean": 99}, {"best": 20}, None),
    ],
)
def test_each_way_of_not_learning_is_named(row, known, message):
    progress = Progress(**{"largest_reward": 1.0, "random_returns": [0, 4] * 5, **known})
    found = diagnose({"updates": 500, **row}, progress, Settings(), final=True)
    assert message in found if message else found is None


def test_a_run_that_is_not_learning_says_so_once(caplog):
    qcade.train("FrozenLake-v1", env_args={"map_name": "8x8"}, curiosity=0, **QUICK)
    assert caplog.text.count("No reward has been seen") == 1
    assert "--curiosity" in caplog.text


def test_a_slow_step_does_not_silence_the_progress_line(monkeypatch, capsys):
    monkeypatch.setattr("qcade.training.display.PLAIN_LINE_SECONDS", 0.01)
    game, printed = toys.Match(), []

    def step(action):
        deadline = time.monotonic() + 30
        while len("".join(printed).split("step 0/")) < 3 and time.monotonic() < deadline:
            printed.append(capsys.readouterr().err)
            time.sleep(0.01)
        return np.zeros(2, np.float32), 0.0, False, False, {}

    game.step = step
    qcade.train(game, steps=1, progress=True)
    assert "".join(printed).count("step 0/") >= 2


def test_a_long_evaluation_is_reported_as_one(monkeypatch, capsys):
    monkeypatch.setattr("qcade.training.display.PLAIN_LINE_SECONDS", 0.01)
    play, printed = Recorder._evaluate, []

    def slowly(recorder, final):
        deadline = time.monotonic() + 30
        while "evaluating" not in "".join(printed) and time.monotonic() < deadline:
            printed.append(capsys.readouterr().err)
            time.sleep(0.01)
        return play(recorder, final)

    monkeypatch.setattr(Recorder, "_evaluate", slowly)
    qcade.train(toys.Match, steps=1, progress=True)
    assert "evaluating" in "".join(printed)
    closing_line = [line for line in capsys.readouterr().err.splitlines() if "step " in line][-1]
    assert "eval " in closing_line and "evaluating" not in closing_line


def test_a_grid_s_discount_has_risen_by_the_end_of_any_budget():
    grid = spec_of((7, 7, 3), "image", "bool")
    for steps in (20_000, 1_000_000):
        settings = settings_for(grid, steps=steps)
        assert gamma_at(0, settings) == pytest.approx(0.85)
        assert gamma_at(steps, settings) == pytest.approx(settings.gamma)
    assert gamma_at(0, settings_for(grid, gamma=0.95)) == 0.95


def test_a_dataset_widens_autos_gaps_where_every_action_is_legal():
    uses = ({}, {"demos": "data"}, {"offline": "data"}, {"offline": "data", "algo": "dqn"})
    assert [settings_for(VECTOR, **x).advantage_learning for x in uses] == [0, 0.5, 0.9, 0]
    assert settings_for(spec_of(masked=True), offline="data").advantage_learning == 0
