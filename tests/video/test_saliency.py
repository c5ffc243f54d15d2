import av
import numpy as np
import pytest
from gymnasium.wrappers import TransformObservation

from qcade.envs.terms import Terms
from qcade.video.pictures import with_heat
from qcade.video.playthrough import Playthrough
from tests.watch.games import Cue

LEARNS = dict(
    steps=3_200, num_envs=16, steps_per_update=16, batch_size=64, lr=0.01, hidden=[16],
    torso="mlp", normalize=True, replay_size=4_000, learning_starts=400, log_every=4_000,
)  # fmt: skip


def playing(agent):
    return Playthrough(agent._network, agent._source(), Terms())


def orange(frame):
    return frame[..., 0].astype(int) - frame[..., 2]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["image", "vector", "categories"])
def test_only_the_cue_is_salient(train, cli, kind):
    play = playing(train(":Cue", env_args={"kind": kind}, **LEARNS).agent)
    maps = []
    for _ in range(12):
        play.restart()
        maps.append(play.saliency(play.now)["obs"])
    heat = np.mean(maps, 0)
    cue = np.zeros(heat.shape, bool)
    cue[Cue.CUES[kind]] = True
    assert heat[cue].min() > 2 * heat[~cue].max()

    assert cli("record", "run", "--out", "a.mp4", "--saliency", "--episodes", 6)[0] == 0
    with av.open("a.mp4") as video:
        filmed = np.mean([orange(x.to_ndarray(format="rgb24")) for x in video.decode()], 0)
    if kind == "image":
        assert cue[tuple(np.array(np.unravel_index(filmed.argmax(), filmed.shape)) // 50)]
    else:  # the third of the bars, which are 20 pixels apart from 56 down
        assert (filmed.sum(1).argmax() - 56) // 20 == 2


def test_it_equals_hiding_each_entry_from_an_agent_with_frames_and_memory(train):
    agent = train(frame_stack=2, memory="gru", memory_size=4, window=4, normalize=False).agent
    play = playing(agent)
    first = play.now.row["obs.obs"][0]
    play.step(1)
    now, changes = play.now, []
    agent.act(first)
    plain, memory = agent.q_values(now.row["obs.obs"][0]), agent._state["memory"]
    for shown in ([0, 1], [1, 0]):
        agent.reset()
        agent.act(first * shown)
        agent._state["memory"] = memory  # only the frames in view are hidden, not the past
        changes.append(abs(agent.q_values(now.row["obs.obs"][0] * shown) - plain)[now.action])
    heat = play.saliency(now)["obs"]
    assert heat / heat.max() == pytest.approx(changes / max(changes), abs=1e-3)


def test_an_entry_that_never_changes_has_no_saliency_with_autos_scales(train):
    env = TransformObservation(Cue("vector"), lambda x: np.float32([0.7, *x[1:]]), None)
    play = playing(train(lambda: env, algo="auto", eval_episodes=0).agent)
    heat = play.saliency(play.now)["obs"]
    assert heat[0] == 0 < heat[1:].min()


def test_a_boards_map_lies_on_its_cells(train):
    play = playing(train("ConnectFour", steps=2, eval_episodes=0).agent)
    play.step(2)
    screen = play.salient_screen(play.now, play.screen(), play.saliency(play.now))
    cells = orange(screen).reshape(6, len(screen) // 6, 7, -1).mean((1, 3))
    assert np.argwhere(cells > 1).tolist() == [[5, 2]]


def test_the_map_covers_only_the_part_of_the_screen_that_is_observed():
    heat = np.array([[0.0, 1.0], [0.0, 0.0]])
    marked = orange(with_heat(np.zeros((10, 8, 3), np.uint8), heat, np.s_[2:6, :])) > 0
    assert np.argwhere(marked)[[0, -1]].tolist() == [[2, 4], [3, 7]]
