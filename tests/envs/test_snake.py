import copy
import subprocess
import sys
from collections import Counter, deque

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import qcade
from qcade.envs.describe import build_and_describe
from qcade.envs.plan import Plan
from qcade.envs.runner import Runner
from qcade.envs.source import Source
from qcade.envs.vector import BatchedGroup
from qcade.games.snake.board import MARGIN
from qcade.games.snake.game import Snake, SnakeVector
from qcade.state import pack, unpack

LEFT, STRAIGHT, RIGHT = range(3)
# From the start of a 4 by 4 board onto a circuit of all its cells, and once round that.
ONTO_CIRCUIT = [STRAIGHT, RIGHT, RIGHT]
CIRCUIT = [1, 1, 2, 1, 1, 2, 1, 1, 2, 2, 1, 0, 0, 1, 2, 2]


def started(size=5, apple=None, **keywords):
    env = Snake(size, **keywords)
    env.reset(seed=0)
    if apple:
        env.board.apple = env.board.layout.cell(*apple)
    return env


def place(board, cell):
    return tuple(index - MARGIN for index in divmod(cell, board.layout.width))


class NaiveSnake:
    """The rules again, with the body as a queue of (row, column)."""

    def __init__(self, size):
        self.size, self.facing = size, (0, 1)
        self.body = deque((size // 2, size // 2 - behind) for behind in range(3))

    def step(self, action, apple):
        down, across = self.facing
        self.facing = [(-across, down), (down, across), (across, -down)][action]
        head = (self.body[0][0] + self.facing[0], self.body[0][1] + self.facing[1])
        if not 0 <= min(head) <= max(head) < self.size or head in list(self.body)[:-1]:
            return -1
        self.body.appendleft(head)
        if head != apple:
            self.body.pop()
        return int(head == apple)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("observation", ["features", "grid"])
def test_passes_gymnasiums_checker(observation):
    check_env(gymnasium.make("qcade/Snake-v0", observation=observation).unwrapped)


@pytest.mark.parametrize(
    "imports",
    [
        "import gymnasium, qcade",
        "import qcade; assert 'torch' not in sys.modules; import gymnasium",
    ],
)
def test_is_registered_in_either_import_order(imports):
    script = f"import sys; {imports}; gymnasium.make('qcade/Snake-v0').reset()"
    script += "; assert 'torch' not in sys.modules and 'qcade' not in repr(sys.meta_path[0])"
    subprocess.run([sys.executable, "-W", "error", "-c", script], check=True)


def test_an_apple_pays_and_grows_and_a_wall_kills():
    env = started(apple=(2, 3), render_mode="ansi")
    assert env.render() == ". . . . .\n. . . . .\no o > * .\n. . . . .\n. . . . .\n"
    assert env.step(STRAIGHT)[1:] == (1, False, False, {"length": 4})
    env.board.apple = env.board.layout.cell(4, 0)
    assert env.step(LEFT)[1:] == (0, False, False, {"length": 4})
    assert env.render() == ". . . . .\n. . . ^ .\n. o o o .\n. . . . .\n* . . . .\n"
    assert env.step(STRAIGHT)[1:3] == (0, False)
    assert env.step(STRAIGHT)[1:3] == (-1, True)


def test_follows_a_naive_twin():
    env, picks, seen = Snake(4), np.random.default_rng(0), Counter()
    for seed in range(300):
        env.reset(seed=seed)
        twin, board, over = NaiveSnake(4), env.board, False
        while not over:
            apple = place(board, board.apple)
            assert apple not in twin.body
            safe = [a for a in range(3) if copy.deepcopy(twin).step(a, apple) >= 0]
            action = int(picks.choice(safe if safe and picks.random() < 0.9 else 3))
            tail = twin.body[-1]
            _, reward, over, _, info = env.step(action)
            assert reward == twin.step(action, apple) and over == (reward == -1)
            body = {place(board, c) for c in board.layout.cells if board.entered[c] >= board.tail}
            assert body == set(twin.body) and info["length"] == len(twin.body)
            seen["followed its tail"] += twin.body[0] == tail
            seen[reward] += 1
        if seed > 40 and min(seen.values()) > 10:
            return
    pytest.fail(f"too little was tried: {seen}")


def circuit_actions():
    yield from ONTO_CIRCUIT
    while True:
        yield from CIRCUIT


def test_a_full_board_wins():
    env, rewards = started(4, render_mode="rgb_array"), []
    for action in circuit_actions():
        observation, reward, terminated, truncated, info = env.step(action)
        rewards.append(reward)
        if terminated or truncated:
            break
    assert (sum(rewards), reward, terminated, info) == (13, 1, True, {"length": 16})
    assert observation in env.observation_space
    assert env.render().dtype == np.uint8


def test_a_full_board_wins_in_the_vector_form():
    vector, total = SnakeVector(1, size=4), 0
    vector.reset(seed=0)
    for action in circuit_actions():
        _, reward, terminated, truncated, _ = vector.step([action])
        total += reward[0]
        if terminated[0] or truncated[0]:
            break
    assert (total, reward[0], terminated[0]) == (13, 1, True)


@pytest.mark.parametrize(("size", "patience"), [(5, 200), (10, 200), (15, 450)])
def test_hunger_truncates(size, patience):
    env, vector = started(size, apple=(0, 0)), SnakeVector(1, size=size)
    vector.reset(seed=0)
    vector.apple[0] = env.board.apple
    expected = [(False, False)] * (patience - 1) + [(False, True)]
    assert [env.step(RIGHT)[2:4] for _ in range(patience)] == expected
    assert [tuple(np.ravel(vector.step([RIGHT])[2:4])) for _ in range(patience)] == expected


def test_apples_fall_evenly_on_free_cells():
    env, vector = Snake(4), SnakeVector(2600, size=4)
    env.reset(seed=0)
    vector.reset(seed=0)
    singles = [(env.reset(), env.board.apple)[1] for _ in range(2600)]
    for apples in (singles, vector.apple.tolist()):
        counts = Counter(place(env.board, apple) for apple in apples)
        assert len(counts) == 13 and not counts.keys() & {(2, 0), (2, 1), (2, 2)}
        assert 140 < min(counts.values()) <= max(counts.values()) < 260


def test_features_by_hand():
    env = started(apple=(4, 0))
    features = env.step(LEFT)[0]  # the head is in row 1, column 2, facing up
    nearby = np.insert(features[:24], 12, 0).reshape(5, 5)
    expected = np.zeros((5, 5))
    expected[0], expected[3, 2] = 1, 1  # the wall and the neck; the tail will have gone
    np.testing.assert_array_equal(nearby, expected)
    apple, tail, centre, signs = [-0.6, -0.4], [-0.2, -0.2], [-0.2, 0], [-1, -1]
    np.testing.assert_allclose(features[24:], [*apple, *tail, *centre, *signs, 3 / 25], rtol=1e-6)


def test_the_grid_is_turned_so_that_the_snake_faces_up():
    grid = started(apple=(0, 4), observation="grid").step(STRAIGHT)[0]
    assert np.argwhere(grid[..., 0]).tolist() == [[1, 2]]
    assert grid[:, 2, 1].tolist() == [0, 255, 159, 64, 0] and grid[..., 1].sum() == 478
    assert np.argwhere(grid[..., 2]).tolist() == [[0, 0]]


def test_pixels_show_the_apple_and_the_head_where_they_are():
    picture = started(apple=(0, 4), render_mode="rgb_array").render()
    side = len(picture) // 6  # half a cell of wall on each side, so centres are whole cells in
    red, green, _ = picture[side, 5 * side].tolist()
    assert red > 2 * green
    assert picture[3 * side, 3 * side, 1] > picture[3 * side, side, 1] > picture[side, side, 1]


@pytest.mark.parametrize("observation", ["features", "grid"])
def test_the_vector_form_steps_like_single_boards(observation):
    vector = gymnasium.make_vec("qcade/Snake-v0", 8, size=5, observation=observation)
    assert isinstance(vector, SnakeVector)
    vector.reset(seed=0)
    env, picks, seen = started(observation=observation), np.random.default_rng(0), Counter()
    ended = np.zeros(8, bool)
    for _ in range(100):
        boards, actions = [vector.board(slot) for slot in range(8)], picks.integers(3, size=8)
        observations, rewards, terminated, truncated, info = vector.step(actions)
        assert observations in vector.observation_space
        for slot, env.board in enumerate(boards):
            expected = (env.reset(), 0, False, False) if ended[slot] else env.step(actions[slot])
            assert (rewards[slot], terminated[slot], truncated[slot]) == expected[1:4]
            if ended[slot] or rewards[slot] == 1:
                env.board.apple = int(vector.apple[slot])
            np.testing.assert_array_equal(observations[slot], env.view.one(env.board))
            assert info["length"][slot] == env.board.length
        ended = terminated | truncated
        seen.update(rewards.tolist())
    assert seen[1] > 5 and seen[-1] > 5


def test_the_vector_form_takes_a_step_limit():
    vector = SnakeVector(1, max_episode_steps=3)
    vector.reset(seed=0)
    assert [vector.step([RIGHT])[3][0] for _ in range(8)] == [0, 0, 1, 0] * 2


@pytest.mark.parametrize("training", [True, False])
def test_resumes_exactly(training):
    source = Source.of("Snake")
    plan = Plan(source, build_and_describe(source)[1])
    first, second = (Runner(plan, 8, workers=0, training=training) for _ in range(2))
    assert isinstance(first.pool.local, BatchedGroup) == training
    actions = np.random.default_rng(0).integers(3, size=(200, 8))

    def play(runner, moves):
        return [(runner.send(move), runner.receive(), runner.rows.tobytes()) for move in moves]

    play(first, actions[:50])
    arrays = {}
    saved = pack(first.state_dict(), arrays)
    expected = play(first, actions[50:])
    second.load_state_dict(unpack(saved, arrays))
    assert play(second, actions[50:]) == expected


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"size": 2}, "size must be at least 4"),
        ({"size": 5.5}, "whole number"),
        ({"size": 10**6}, "at most 100"),
        ({"observation": "gird"}, "Did you mean grid"),
        ({"render_mode": "window"}, "rgb_array, ansi"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*render_mode")
def test_bad_keywords_are_refused(keywords, message):
    with pytest.raises(qcade.UsageError, match=message):
        qcade.make("Snake", **keywords)


def test_bad_actions_are_refused():
    with pytest.raises(qcade.UsageError, match="3 is no action"):
        started().step(3)
    with pytest.raises(qcade.UsageError, match="Give 2 actions"):
        SnakeVector(2).step([0, 3])
