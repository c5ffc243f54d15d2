from pathlib import Path

import pytest

from qcade.watch.joystick import Joystick, _keys_by_name, action_for
from qcade.watch.playback import Playback
from tests.watch.pages import Page, game, playing

DRIVING = ("drive", True), ("watched", True)
ATARI = ("NOOP", "FIRE", "RIGHT", "LEFT", "RIGHTFIRE", "LEFTFIRE")
DUNGEON = f"{Path(__file__).parents[2]}/examples/dungeon.py:Dungeon"


@pytest.mark.parametrize(
    ("held", "names", "action"),
    [
        (["fire", "left"], ATARI, 5),
        (["up"], ATARI, None),
        ([], ATARI, None),
        (["right", "left"], ATARI, 3),
        (["right", "b", "fire"], ("NOOP", "right", "right+A", "right+B", "right+A+B"), 4),
        (["up"], ("nothing", "left engine", "main engine", "right engine"), 2),
        (["up"], ("pick up", "left", "forward"), 2),
    ],
)
def test_keys_combine_into_positions(held, names, action):
    assert action_for(held, _keys_by_name(names)) == action


def test_up_moves_pongs_paddle_up():
    joystick = Joystick(game("Pong"))
    assert [joystick.action([key]) for key in ("up", "down", "right")] == [2, 3, 2]
    assert joystick.keys()[2] == ["up"]


def test_snake_goes_where_each_arrow_points_once_and_in_order():
    page = Page(Playback(game("Snake")), *DRIVING)
    board = page.playback.game.env.unwrapped.board
    start = board.head
    # The first is backwards, and the last stays held.
    page.send(*(("hold", [key]) for key in ("left", "up", "up", "left", "down", "left")))
    assert page.wait(0.2).step == 5
    assert divmod(start - board.head, board.layout.width) == (1, 2)  # rows up, columns left
    assert page.frame["keys"] == [["down"], ["left"], ["up"]]


def test_while_paused_a_legal_key_plays_at_once_and_nothing_else_does():
    page = Page(Playback(game(DUNGEON)), *DRIVING, ("pause", True))
    legal, illegal = (page.frame["allowed"].index(flag) for flag in (True, False))
    assert "not possible" in page.do("hold", illegal)["hint"]
    assert page.do("step")["step"] == 0
    assert page.do("hold", legal)["step"] == 1
    page.send(("step", None), ("pause", False))
    page.wait(0.3)
    assert page.actions == [legal]


def test_a_game_that_runs_on_plays_every_tap_and_then_what_is_held():
    page = Page(Playback(game(":Paddle", length=10**6)))
    taps = ("hold", ["up"]), ("release", []), ("hold", ["left"]), ("release", [])
    page.send(*DRIVING, *taps)
    page.until(lambda frame: frame["step"] >= 3)
    assert page.actions[:3] == [1, 3, 0]
    step = page.send(("hold", ["right", "fire"]), ("release", ["right"]))["step"]
    page.until(lambda frame: frame["step"] >= step + 3)
    assert [action for action in page.actions[3:] if action][:3] == [11, 2, 2]


def test_nonsense_is_ignored(train):
    page = Page(Playback(playing(train().agent)), *DRIVING)
    page.send(*(("hold", value) for value in (2, 9, -1, True, 0.0, "left", [[]], {})))
    page.send(("speed", 0), ([], {}), ("release", {"a": 1}), ("undo", None))
    assert (page.wait(0.1).step, page.playback.speed) == (0, 1)
