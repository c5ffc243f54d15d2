"""The measures across games, against rliable and against values known by hand."""

from pathlib import Path

import numpy as np
import pytest
from ale_py.roms import get_all_rom_ids

from qcade.games import game_title
from qcade.report.atari import RANDOM_AND_HUMAN
from qcade.report.statistics import interquartile_mean, probability_of_improvement
from tests.report.logs import report_table, scored_run

GAMES = {"Pong": (-20.7, 14.6), "Breakout": (1.7, 30.5), "ALE/Boxing-v5": (0.1, 12.1)}


@pytest.fixture
def metrics():
    return pytest.importorskip("rliable.metrics")


def across(table):
    return {(x["settings"], x["versus"]): x for x in table if x["environment"].startswith("Across")}


@pytest.mark.parametrize("shape", [(1, 2), (3, 2), (3, 3), (5, 3), (4, 7)])
def test_the_estimates_are_rliables(metrics, shape):
    first, second = np.random.default_rng(0).integers(0, 9, (2, *shape)) ** 2.0  # [seeds, games]
    assert interquartile_mean(first.T).value == pytest.approx(metrics.aggregate_iqm(first))
    chance = probability_of_improvement(first.T, second.T).value
    assert chance == pytest.approx(metrics.probability_of_improvement(first, second))


def test_the_intervals_are_those_of_a_plain_stratified_bootstrap(metrics):
    generator = np.random.default_rng(1)
    # The games lie far apart, so resampling across them would give a far wider interval.
    first, second = generator.normal(size=(2, 8, 3)) + np.array([0, 10, 30])

    def resampled(scores):
        return np.take_along_axis(scores, generator.integers(8, size=(8, 3)), axis=0)

    means = [metrics.aggregate_iqm(resampled(first)) for _ in range(1_000)]
    chances = [
        (np.sign(resampled(first)[:, None] - resampled(second)) + 1).mean() / 2 for _ in means
    ]
    assert interquartile_mean(first.T).ci95 == pytest.approx(
        np.percentile(means, [2.5, 97.5]), abs=0.05
    )
    found = probability_of_improvement(first.T, second.T).ci95
    assert found == pytest.approx(np.percentile(chances, [2.5, 97.5]), abs=0.025)


def test_a_game_with_more_seeds_counts_no_more_and_one_seed_has_no_interval():
    value, interval = interquartile_mean([np.zeros(7), np.ones(1)])
    assert value == pytest.approx(0.5) and np.isnan(interval).all()


def test_the_57_games_are_the_emulators():
    assert len(RANDOM_AND_HUMAN) == 57
    assert RANDOM_AND_HUMAN.keys() <= set(map(game_title, get_all_rom_ids()))
    assert all(random < human for random, human in RANDOM_AND_HUMAN.values())


def test_a_report_on_atari_games_gives_what_papers_give(cli, metrics):
    scores = np.random.default_rng(2).uniform(0, 20, (2, 3, 3))  # [algos, seeds, games]
    scores[1] += 4
    for (algo, seed, game), score in np.ndenumerate(scores):
        settings = dict(algo=("dqn", "rainbow")[algo], env=list(GAMES)[game], seed=seed)
        scored_run(f"all/{algo}{seed}{game}", [float(score)], **settings)
    scored_run("all/other", [500], env="CartPole-v1", algo="dqn")
    found = across(report_table(cli, "a.html"))
    random, human = np.array(list(GAMES.values())).T
    dqn, rainbow = (scores - random) / (human - random)
    assert {pair: row["value"] for pair, row in found.items()} == {
        ("rainbow", None): pytest.approx(metrics.aggregate_iqm(rainbow)),
        ("dqn", None): pytest.approx(metrics.aggregate_iqm(dqn)),
        ("rainbow", "dqn"): pytest.approx(metrics.probability_of_improvement(rainbow, dqn)),
    }
    assert all(x["ci95"][0] < x["value"] < x["ci95"][1] for x in found.values())
    page = Path("a.html").read_text("utf-8")
    assert "Human-normalised interquartile mean" in page and "human score: CartPole-v1" in page


def test_variants_match_across_games_and_unfinished_runs_stay_out(cli):
    # Each game has its own batch size, which must not keep a variant's runs apart.
    for game, rate, seed in np.ndindex(2, 2, 2):
        settings = dict(env=f"G{game}", lr=1.0 + rate, seed=seed, batch_size=1 + game + 2 * rate)
        scored_run(f"all/{game}{rate}{seed}", [10**game * (2 * rate + seed)], **settings)
    before = across(report_table(cli))
    assert {pair: row["value"] for pair, row in before.items()} == {
        ("auto, lr=2.0", None): pytest.approx(5 / 6),
        ("auto, lr=1.0", None): pytest.approx(1 / 6),
        ("auto, lr=2.0", "auto, lr=1.0"): 1,
    }
    Path("all/000/metrics.jsonl").write_text('{"step": 50, "eval_mean": 1e6}\n')
    after = across(report_table(cli))
    assert list(after)[:2] == [("auto, lr=2.0", None), ("auto, lr=1.0 (seeds missing)", None)]
    assert after["auto, lr=2.0", "auto, lr=1.0 (seeds missing)"]["value"] == 1
