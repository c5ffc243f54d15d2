import csv
import math
from pathlib import Path

import pytest

from qcade.report.statistics import difference_interval
from qcade.sweeps import display
from qcade.sweeps.ledger import Outcome, Setup, Trial
from qcade.sweeps.ranking import summarize, write_results


def sweep_of(*setups):
    """Each is its chosen values and its seeds' outcomes, where a number is a score."""
    trials = []
    for number, (chosen, outcomes) in enumerate(setups):
        setup = Setup(number, str(number), chosen, {"env": "A", **chosen}, {}, {})
        for seed, outcome in enumerate(outcomes):
            outcome = outcome if isinstance(outcome, Outcome) else Outcome("done", score=outcome)
            trials.append(Trial(setup, seed, Path("run"), outcome))
    return summarize(Path(), trials, [])


def test_settings_are_ranked_and_not_lucky_seeds():
    sweep = sweep_of(
        ({"lr": 1}, [100, 0, -10]),
        ({"lr": 2}, [40, 50, 60]),
        ({"lr": 3}, [900, Outcome("failed", "diverged"), 900]),
    )
    assert [(x["varied"]["lr"], x["mean"]) for x in sweep.ranking] == [(2, 50), (1, 30), (3, 900)]
    margin = 4.3027 * 10 / math.sqrt(3)
    assert sweep.best["ci95"] == pytest.approx((50 - margin, 50 + margin))
    assert [x["complete"] for x in sweep.ranking] == [True, True, False]


def test_welchs_interval():
    # Variances 1 and 4, so 50/17 degrees of freedom, which round down to 2.
    margin = 4.3027 * math.sqrt(1 / 3 + 4 / 3)
    assert difference_interval([9, 10, 11], [0, 2, 4]) == pytest.approx((8 - margin, 8 + margin))
    margin = 2.7764 * math.sqrt(2 / 3)
    assert difference_interval([1, 2, 3], [1, 2, 3]) == pytest.approx((-margin, margin))


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ([100, 101], [0, 1], "clearly ahead"),
        ([100, 0], [0, 1], "1 of the 1 others may be as good"),
        ([5, 5], [5, 5], "may be as good"),
        ([100], [0], "may be luck"),
        ([100, 101], [0, 1, Outcome()], "Unfinished: 1 of 5 trials are pending"),
        ([100, 101], [0, 1, Outcome("failed", "diverged")], "1 trial failed. Best of the rest"),
    ],
)
def test_the_verdict_says_how_sure_it_is(first, second, words):
    sweep = sweep_of(({"lr": 1}, first), ({"lr": 2}, second))
    verdict = display.verdict(sweep.ranking, sweep.trials)
    assert words in verdict and ("clearly" in verdict) == ("clearly" in words)


def test_steps_and_time_to_the_goal_count_only_seeds_that_reached_it():
    seeds = [("score", 10), ("score", 30), ("steps", 1000)]
    outcomes = [Outcome("done", None, 1, 1, steps, steps / 10, by) for by, steps in seeds]
    best = sweep_of(({}, outcomes)).best
    assert (best["reached"], best["steps_to_goal"], best["seconds_to_goal"]) == (2, 20, 2)


def test_the_table_lines_up_wide_letters_and_shows_markup_as_text():
    sweep = sweep_of(({"variant": "[bold]猫"}, [1000]), ({"variant": "b"}, [-1]))
    assert display.result_text(sweep).splitlines()[1:4] == [
        "  Settings  Mean final return  95% interval  Seeds",
        "  [bold]猫           1,000.00                    1",
        "  b                     -1.00                    1",
    ]


def test_environments_are_ranked_apart_and_normalised_together():
    sweep = sweep_of(
        ({"env": "A", "lr": 1}, [1000, 900]),
        ({"env": "A", "lr": 2}, [0, 500]),
        ({"env": "B", "lr": 1}, [-1, -1]),
        ({"env": "B", "lr": 2}, [1, 1]),
    )
    firsts = [(x["env"], x["varied"]["lr"]) for x in sweep.ranking if x["rank"] == 1]
    assert firsts == [("A", 1), ("B", 2)]
    assert [(x["settings"], x["iqm"]) for x in sweep.overall] == [
        ({"lr": 2}, 0.75),
        ({"lr": 1}, 0.45),
    ]
    # A's two seeds resample to 0 and 0, 0 and 0.5, or 0.5 and 0.5, beside B's 1 and 1.
    assert sweep.best["ci95"] == (0.5, 0.75)


def test_users_text_stays_text_and_numbers_stay_numbers():
    names = ["=1+1", " @x", "-a", 'a,"b"\n\x1b[2Jé']
    sweep = sweep_of(*(({"variant": name, "stop_at": -5.0}, [-1.0]) for name in names))
    write_results(sweep)
    for file in ("trials.csv", "ranking.csv"):
        with Path(file).open(newline="", encoding="utf-8") as text:
            rows = list(csv.DictReader(text))
        assert [row["variant"] for row in rows] == ["'=1+1", "' @x", "'-a", names[3]]
        assert rows[0]["stop_at"] == "-5.0"
    assert "\x1b" not in display.result_text(sweep)
