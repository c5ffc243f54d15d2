"""What Minari writes, as qcade reads it or refuses it."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from qcade import UsageError
from qcade.datasets.dataset import Dataset
from qcade.envs.describe import build_and_describe
from qcade.envs.source import Source

SOUND = dict(
    observations=np.array([[0, 0.5], [1, 0.25], [2, 0.75]], np.float32),
    actions=np.array([2, 1]),
    rewards=np.array([7.5, -3.0]),
    terminations=np.array([False, False]),
    truncations=np.array([False, True]),
    infos={"action_mask": np.array([[0, 1], [1, 0], [0, 0]], np.int8)},
)
SPACES = dict(observation_space=spaces.Box(0, 2, (2,)), action_space=spaces.Discrete(2, start=1))


def write(*episodes, **options):
    """With Minari alone. Each episode is what differs from a sound one."""
    Path("set").mkdir()
    storage = MinariStorage.new(Path("set/data").absolute(), **SPACES | options)
    storage.update_metadata({"dataset_id": "set-v0", "minari_version": minari.__version__})
    storage.update_episodes([EpisodeBuffer(**SOUND | changes) for changes in episodes])


def edit_metadata(**changes):
    path = Path("set/data/metadata.json")
    metadata = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: x for key, x in metadata.items() if x is not None}))


def read(path="set"):
    dataset = Dataset(path)
    return list(dataset.episodes(dataset.spec))


@pytest.mark.parametrize("kind", ["hdf5", "arrow", "parquet"])
def test_rows_by_hand(kind):
    if kind != "hdf5":
        pytest.importorskip("pyarrow")
    write({}, {"terminations": np.array([False, True])}, data_format=kind)
    truncated, both = read()
    assert {name: truncated[name].tolist() for name in truncated.dtype.names} == {
        "obs.obs": [[0, 0.5], [1, 0.25], [2, 0.75]],
        "prev_action": [0, 1, 0],
        "reward": [[0], [7.5], [-3]],
        "life_lost": [[False]] * 3,
        "age": [0, 1, 2],
        "last": [False, False, True],
        "terminal": [False] * 3,
        "mask": [[False, True], [True, False], [True, True]],
    }
    assert both["terminal"].tolist() == [False, False, True]
    assert len(read("set/data")) == 2


def test_an_arrow_episode_that_minari_would_cut_is_refused(monkeypatch):
    pytest.importorskip("pyarrow")
    monkeypatch.setattr("qcade.datasets.dataset.LONGEST_ARROW_EPISODE", 1)
    write({}, data_format="arrow")
    with pytest.raises(UsageError, match="Write the dataset as hdf5"):
        read()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (dict(observations=SOUND["observations"][:2]), "cut short.* 2 observations, not 3"),
        (dict(observations=np.zeros((3, 5), "f")), r"observations are float32 \(5,\)"),
        (dict(observations=np.array([[0, 0], [0, np.nan], [0, 0]])), "at step 1, .* not finite"),
        (dict(actions=np.array([2, 3])), "at step 1, the action is illegal: it lies outside"),
        (dict(actions=np.array([1.5, 1])), "at step 0, the action is illegal: it lies outside"),
        (dict(actions=np.array([2, 2])), "at step 1, the action is illegal: its mask"),
        (dict(actions=np.array([2])), "1 actions, not 2"),
        (dict(rewards=np.array([0, np.inf])), "at step 1, the reward is not finite"),
        (dict(truncations=np.array([False, False])), "neither terminated nor truncated"),
        (dict(terminations=np.array([True, False])), "at step 0, it ends"),
        (dict(infos={"action_mask": np.ones((2, 2))}), "2 action masks, not 3"),
        (dict(infos={"action_mask": np.ones((3, 7))}), "7 entries for 2 actions"),
    ],
)
def test_a_bad_episode_is_named_with_its_cause(changes, cause):
    write({}, changes, {})
    with pytest.raises(UsageError, match=f"episode 1: .*{cause}"):
        read()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (dict(total_episodes=3, total_steps=6), "episode 2: it is missing"),
        (dict(total_steps=5), "episode 1: .* cut short"),
        (dict(total_steps=3), "episode 1: .* goes beyond"),
        (dict(total_steps=10**13), "GB of memory is usable"),
        (dict(total_steps="many"), "metadata.json: it is damaged"),
        (dict(total_episodes=0), "holds no episodes"),
        (dict(minari_version="9.0"), "written by Minari 9.0"),
        (dict(action_space="{}"), "metadata.json: it is damaged"),
        (dict(qcade={"format": 99}), "Upgrade qcade"),
    ],
)
def test_bad_metadata_is_refused(changes, cause):
    write({}, {})
    edit_metadata(**changes)
    with pytest.raises(UsageError, match=cause):
        read()


def test_a_cut_file_and_a_huge_array_are_refused_unread():
    write({}, {})
    path = Path("set/data/main_data.hdf5")
    before = Dataset("set").fingerprint
    with h5py.File(path, "r+") as file:
        file["episode_1/observations"].resize(10**12, axis=0)
    assert Dataset("set").fingerprint != before
    with pytest.raises(UsageError, match=r"episode 1: .*1,000,000,000,000 observations"):
        read()
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(UsageError, match=r"main_data.hdf5.* damaged"):
        read()


def test_no_code_that_it_names_is_imported(monkeypatch):
    Path("named.py").write_text("")
    monkeypatch.syspath_prepend(Path.cwd())
    write({}, env_spec=gymnasium.envs.registration.EnvSpec("Mine-v0", "named:Game"))
    assert len(read()) == 1 and Dataset("set").settings["env"] == "Mine-v0"
    edit_metadata(observation_space=None)
    with pytest.raises(UsageError, match="would run the code"):
        read()
    assert "named" not in sys.modules


def test_minaris_default_jpeg_is_read_with_a_warning(caplog):
    frames = np.stack([np.full((32, 32), shade, np.uint8) for shade in (10, 120, 240)])
    frames[1, :9, :5] = 130  # so that the encoded frames differ in length
    write({"observations": frames}, observation_space=spaces.Box(0, 255, (32, 32), np.uint8))
    assert read()[0]["obs.obs"] == pytest.approx(frames, abs=10)
    assert "are JPEG" in caplog.text


def lake(wrapper=lambda env: env, **keywords):
    env = wrapper(gymnasium.make("FrozenLake-v1", **keywords))
    episode = dict(observations=np.array([0, 1, 2]), infos=None)
    write(episode, observation_space=None, action_space=None, env_spec=env.spec)
    return Dataset("set")


def test_minaris_keywords_are_offered_and_compared():
    dataset, source = lake(is_slippery=False), Source.of("FrozenLake-v1")
    spec = build_and_describe(source)[1]
    assert dataset.settings["env_args"] == {"map_name": "4x4", "is_slippery": False}
    source_like_it = source.with_args({"is_slippery": False})
    assert len(list(dataset.episodes(spec, source_like_it))) == 1
    for other, cause in [
        (source, "is_slippery False, and here that is True"),
        (replace(source_like_it, flicker=0.5), "flicker unset, and here that is 0.5"),
        (Source.of("CliffWalking-v1"), "it is of FrozenLake-v1, not CliffWalking-v1"),
    ]:
        with pytest.raises(UsageError, match=cause):
            dataset.episodes(spec, other)
    with pytest.raises(UsageError, match=r"with \(16,\) values .*, not .*\(48,\) values"):
        dataset.episodes(build_and_describe(Source.of("CliffWalking-v1"))[1])


def test_a_wrapper_that_changed_the_rewards_is_other_preprocessing():
    dataset = lake(lambda env: gymnasium.wrappers.NormalizeReward(env))
    with pytest.raises(UsageError, match="NormalizeReward"):
        dataset.episodes(dataset.spec, Source.of("FrozenLake-v1"))


def test_collect_adds_to_what_minari_wrote(collect):
    lake()
    collect("FrozenLake-v1", "--episodes", 2, out="set")
    assert len(read()) == len(list(minari.MinariDataset("set/data"))) == 3
