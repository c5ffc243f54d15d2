import json
from pathlib import Path

import av
import pytest


def film(cli, *words):
    status, output, messages = cli("record", "run", "--out", "a.mp4", "--json", *words)
    assert status == 0, messages
    with av.open("a.mp4") as video:
        return json.loads(output), [frame.to_ndarray(format="rgb24") for frame in video.decode()]


def test_record_films_each_step_and_can_add_the_values(train, cli):
    train()
    result, plain = film(cli, "--episodes", 2, "--max-steps", 5)
    assert (result["lengths"], len(plain)) == ([5, 5], 12)
    _, wider = film(cli, "--q-values", "--max-steps", 2)
    panel = wider[0][:, plain[0].shape[1] :].astype(int)
    assert (panel[..., 0] - panel[..., 2] > 150).sum() > 50  # the chosen action, in amber


def test_record_draws_a_gymnasium_game_with_no_display(train, cli, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    train("CartPole-v1")
    assert film(cli, "--max-steps", 2)[1][0].shape == (400, 600, 3)


@pytest.mark.parametrize(
    "words",
    [
        ("record", "run", "--out", "a.avi"),
        ("record", "run", "--out", "a.gif", "--fps", "fast"),
        ("record", "run", "--out", "a.gif", "--env", "CartPole-v1"),
        ("record", "nowhere", "--out", "a.gif"),
        ("export", "run", "--out", "a.pt"),
        ("watch", "run", "--port", "70000"),
        ("watch", "nowhere", "--port", "0"),
        ("resume", "run", "--port", "0"),
        ("plan", "Snake", "--port", "0"),
        ("play", "Snake", "--port", "0", "--out", "run"),
        ("play", "Snek", "--port", "0", "--out", "games"),
        ("play", "Snake", "--port", "0", "--seed", "-1"),
    ],
)
def test_bad_input_is_one_line_and_leaves_nothing(train, cli, words):
    train(steps=2)
    status, _, messages = cli(*words)
    assert (status, messages.count("\n")) == (2, 1)
    assert [path.name for path in Path().iterdir()] == ["run"]


def test_a_seed_too_large_for_some_games_is_refused(cli):
    status, _, said = cli("record", "run", "--out", "x.gif", "--seed", 2**31 + 1)
    assert status == 2 and "seed must be at most 2,147,483,648" in said


@pytest.mark.slow
def test_an_atari_video_follows_frame_skip_and_takes_the_saliency_map(train, cli):
    train("Pong", steps=2, eval_episodes=0, torso="small", env_args={"frame_skip": 2})
    _, frames = film(cli, "--max-steps", 2, "--saliency")
    assert frames[0].shape == (420, 320, 3)  # the game's own screen, twice enlarged
    with av.open("a.mp4") as video:
        assert video.streams.video[0].average_rate == 30


def test_a_game_for_two_is_scored_for_the_first_player(train, cli):
    train("TicTacToe", steps=2, eval_episodes=0)
    result, frames = film(cli, "--q-values", "--epsilon", 1, "--episodes", 3)
    assert len(frames) == sum(result["lengths"]) + 3
    for length, score in zip(result["lengths"], result["returns"], strict=True):
        assert score == (-1, 1)[length % 2] or (length, score) == (9, 0)
    assert -1 in result["returns"]
