"""The headline figures rest on the race's bookkeeping, which runs here with stand-in entrants."""

import sys

import pytest

from benchmarks import races, record, tables
from benchmarks.figures import figures
from benchmarks.tasks import PONG

EVALUATED = dict(steps=10, score=-21, solved=False, train_seconds=1, eval_seconds=1)


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch):
    monkeypatch.setattr(record, "RESULTS", tmp_path)
    monkeypatch.setattr(record, "machine", lambda: ("first", {}))


class Entrants:
    """Each run of qcade takes a second more than the last, and the race stops at `stop_at`."""

    def __init__(self, monkeypatch):
        self.ran, self.seconds, self.stop_at = [], 0, None
        monkeypatch.setattr(races, "PEERS", {"A": ["A"], "B": ["B"]})
        monkeypatch.setattr(races, "_qcade", self._qcade)
        monkeypatch.setattr(races, "_peer", self._peer)

    def _qcade(self, race, seed):
        self.ran.append("qcade")
        self.seconds += 1
        return {"command_seconds": self.seconds}

    def _peer(self, command, deadline):
        if command[0] == self.stop_at:
            raise InterruptedError
        self.ran.append((command[0], deadline))
        return {"deadline": deadline}

    def race(self, **options):
        self.ran, self.stop_at = [], None
        races.run(PONG, [0], **options)
        return self.ran

    def stopped_race(self, stop_at):
        self.stop_at = stop_at
        with pytest.raises(InterruptedError):
            races.run(PONG, [0])


def test_a_race_runs_everyone_again_unless_it_resumes(monkeypatch):
    entrants = Entrants(monkeypatch)
    assert entrants.race() == ["qcade", ("A", 10), ("B", 10)]
    assert entrants.race() == ["qcade", ("A", 20), ("B", 20)]
    assert entrants.race(resume=True) == []


def test_a_resumed_race_keeps_no_peer_from_the_race_before(monkeypatch):
    entrants = Entrants(monkeypatch)
    entrants.race()
    entrants.stopped_race("B")
    assert entrants.race(resume=True) == [("B", 20)]


def test_a_race_starts_again_on_another_machine(monkeypatch):
    entrants = Entrants(monkeypatch)
    entrants.stopped_race("B")
    monkeypatch.setattr(record, "machine", lambda: ("second", {}))
    assert entrants.race(resume=True) == ["qcade", ("A", 20), ("B", 20)]


def test_a_peer_stopped_before_any_evaluation_has_a_row_with_no_score(monkeypatch):
    ours = EVALUATED | dict(solved=True, command_seconds=0.01)
    monkeypatch.setattr(races, "_qcade", lambda race, seed: ours)
    monkeypatch.setattr(races, "PEERS", {"A": [sys.executable, "-c", "while True: pass"]})
    races.run(PONG, [0])
    assert figures("races")["Pong/A/0"]["deadline"] == pytest.approx(0.1)
    assert list(tables.races())[-1][1:5] == ("A", "0 of 1", "none", "0")


@pytest.mark.parametrize(
    ("runs", "shown"),
    [
        ([(4, True), (1, True)], "2.5 (1.0 to 4.0)"),
        ([(4, False), (1, True)], "over 2.5 (1.0 to over 4.0)"),
        ([(9, False), (1, True), (2, True)], "2.0 (1.0 to over 9.0)"),
        ([(9, True), (1, False), (2, True)], "over 2.0 (over 1.0 to over 9.0)"),
    ],
)
def test_a_time_is_a_lower_bound_wherever_a_stopped_run_could_move_it(runs, shown):
    for seed, (seconds, solved) in enumerate(runs):
        figure = EVALUATED | dict(command_seconds=seconds, solved=solved)
        record.save("races", f"Pong/A/{seed}", figure)
    assert list(tables.races())[-1][-1] == shown
