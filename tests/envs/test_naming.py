import gymnasium
import pytest

import qcade
from qcade.envs.naming import parse
from tests import toys


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("pong", "Pong"),
        ("PongNoFrameskip-v4", "Pong"),
        ("space_invaders", "SpaceInvaders"),
        ("ale/pong-v5", "ALE/Pong-v5"),
        ("breakout + SPACEINVADERS", "Breakout+SpaceInvaders"),
        (" cartpole-V1", "CartPole-v1"),
        ("CartPole", "CartPole-v1"),
        ("mario", "Mario"),
        ("MarioBros", "MarioBros"),
        ("supermariobros-2-1-v0", "SuperMarioBros-2-1-v0"),
        ("popgym-repeatfirsteasy-v0", "popgym-RepeatFirstEasy-v0"),
        ("gymnasium.envs:Acrobot-v1", "gymnasium.envs:Acrobot-v1"),
    ],
)
def test_spellings(typed, meant, caplog):
    assert parse(typed).text == meant
    assert not caplog.text


@pytest.mark.parametrize(
    ("old", "new"), [("LunarLander-v2", "LunarLander-v3"), ("Breakout-v0", "Breakout")]
)
def test_an_old_id_runs_its_successor_with_a_note(old, new, caplog):
    assert parse(old).text == new
    assert old in caplog.text


def test_the_cap_replaces_the_environments_own():
    env = qcade.make(lambda: gymnasium.make("MountainCar-v0"), max_episode_steps=250)
    env.reset(seed=0)
    assert [env.step(1)[3] for _ in range(250)] == [False] * 249 + [True]


def test_a_file_can_import_its_neighbours_and_is_read_again_when_edited(tmp_path):
    folder = tmp_path / "mes jeux é"
    folder.mkdir()
    (folder / "neighbour_of_game.py").write_text(toys.FILE.read_text())
    for length in (3, 4):
        text = f"from neighbour_of_game import Counter\ndef game(): return Counter({length})\n"
        (folder / "game.py").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
        assert qcade.make("mes jeux é/game.py:game").length == length
