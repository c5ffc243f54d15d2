import contextlib
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

import qcade
from qcade.cli.watch import search_page
from qcade.errors import RunError, UsageError
from qcade.watch import modes
from qcade.watch.modes import Demonstration, Match
from tests.waiting import wait_until
from tests.watch.pages import Page, game, playing

WATCHED = ("watched", True)
FOR_TWO = Path(__file__).parents[1] / "selfplay/games.py"


@pytest.fixture
def match(train, monkeypatch):
    monkeypatch.setattr(modes, "REPLY_SECONDS", 0.01)

    def start(name, search=None):
        agent = train(name, steps=2, eval_episodes=0).agent
        return Page(Match(playing(agent), 0, 0, search), WATCHED)

    return start


def move(page, action):
    page.do("hold", action)
    return page.until(lambda frame: frame["your_turn"] or frame["over"])


def test_a_won_game_stays_on_the_board_and_can_be_taken_back(match):
    asked = []

    def search(seed, actions, playouts):
        asked.append((seed, actions, playouts))
        return actions[-1] + 3

    page = match("TicTacToe", search)
    page.do("strength", 50)
    before = [move(page, action) for action in (0, 1)][-1]
    page.send(("hold", 3))  # it is taken
    won = move(page, 2)
    assert asked == [(5, [0], 50), (5, [0, 3, 1], 50)]
    assert (won["scores"], won["board"]["winning"]) == ([1], [(0, 0), (0, 1), (0, 2)])
    assert page.wait(0.05).over
    back = page.do("undo")
    assert (back["board"], back["q"], back["returns"]) == (before["board"], before["q"], [])
    assert page.send(*[("undo", None)] * 3)["step"] == 0


def test_in_the_second_seat_the_agent_opens_and_its_move_stays(match):
    page = match("ConnectFour")
    page.send(("seat", 1), ("hold", 0))
    assert page.until(lambda frame: frame["your_turn"])["step"] == 1
    page.send(("hold", 3), ("hold", 4))  # a double click
    page.until(lambda frame: frame["your_turn"])
    assert [player for player, _ in page.playback.game.moves] == [0, 1, 0]
    assert page.actions[1] == 3
    assert page.send(("undo", None), ("undo", None))["step"] == 1
    page.send(("seat", None), ("speed", 64))
    page.until(lambda frame: frame["returns"])


def test_taking_back_one_of_two_moves_in_a_row(match):
    page = match(f"{FOR_TWO}:Again")
    move(page, 1)
    move(page, 0)
    assert len(page.actions) > 2
    page.do("undo")
    assert page.actions == [1]


def test_an_agent_that_cannot_search_says_so_and_plays_on(match):
    def search(*_):
        raise UsageError("It cannot be copied.")

    page = match("TicTacToe", search)
    page.do("strength", 50)
    frame = move(page, 4)
    assert (frame["step"], frame["strength"]) == (2, 0)
    assert "It cannot be copied." in frame["notice"]


def test_only_finished_games_that_are_chosen_are_kept():
    kept, disk_full = [], [True]

    def keep(rows, seed):
        if disk_full and disk_full.pop():
            raise RunError("The disk is full.")
        kept.append((rows, seed))

    page = Page(Demonstration(game(":Corridor", max_steps=2), keep), WATCHED)
    page.send(("hold", 0), ("keep", None), ("restart", None))
    page.send(("hold", 0), ("hold", 0), ("discard", None))
    page.send(("hold", 1), ("hold", 0), ("hold", 1), ("restart", None), ("speed", 64))
    assert page.wait(0.05).over
    assert "disk is full" in page.do("keep")["notice"]
    assert page.send(("keep", None), ("keep", None))["kept"] == 1
    [(rows, seed)] = kept
    assert (seed, rows["obs.obs"][:, 0].tolist()) == (2, [0, 1, 0])
    assert rows["prev_action"][1:].tolist() == [1, 0]
    assert (rows["last"].tolist(), rows["terminal"].any()) == ([False, False, True], False)


def test_a_game_that_runs_on_waits_for_the_persons_first_key():
    page = Page(Demonstration(game(":Paddle"), None), WATCHED)
    assert page.wait(0.15).step == 0
    page.send(("hold", ["up"]), ("release", []))
    page.until(lambda frame: frame["step"] >= 3)
    assert page.actions[:3] == [1, 0, 0]


@contextlib.contextmanager
def planning(capfd, name, **options):
    args = SimpleNamespace(watch=True, host=None, port=0, browser=False)

    def plan():
        with search_page(args) as observer:
            return qcade.plan(name, observer=observer, **options)

    said = []
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(plan)
        wait_until(lambda: said.append(capfd.readouterr().err) or "waits" in "".join(said), 60)
        yield re.search(r"http://\S+", "".join(said))[0], result


def test_the_search_is_shown_move_by_move_and_is_not_changed(capfd, visit):
    options = dict(playouts=8, episodes=2, max_steps=60, env_args={"size": 6}, depth=3)
    moves = []
    plain = qcade.plan("Snake", observer=moves.append, **options)
    with planning(capfd, "Snake", **options) as (url, result):
        page = visit(url)
        page.send("pause", True)
        first = page.until("frame", lambda frame: frame["paused"])
        page.send("step")
        frame = page.until("frame", lambda frame: frame["step"] != first["step"])
        page.send("pause", False)
        page.send("visible", False)
        assert result.result(60).returns == plain.returns
    own = moves[first["step"] + 1]
    assert (frame["visits"], frame["action"]) == (own.visits.tolist(), own.action)
    assert frame["q"] == pytest.approx(own.values.tolist())
    assert frame["rendered"]
