import random
import tracemalloc

import gymnasium
import numpy as np
import pytest

import qcade
from qcade.envs.describe import describe
from qcade.envs.writer import RowWriter
from qcade.planning.copies import DeepCopier
from qcade.planning.options import Options
from qcade.planning.search import MOST_KEPT_MOVES, Node, Tree
from qcade.planning.simulators import CopySimulator, SnakeSimulator, native_simulator
from tests.planning import games


def plan(env, playouts, episodes=3, **keywords):
    return qcade.plan(env, playouts, episodes, workers=0, **keywords)


def moves(env, playouts, **options):
    """The tree after each search of one episode."""
    spec = describe(env)
    row = spec.blank_rows(1)
    writer = RowWriter(spec, row)
    writer.reset(0, env.reset(seed=0))
    copied = CopySimulator(DeepCopier(env, None, 0), spec, 0, None)
    simulator = SnakeSimulator(env, 0) if native_simulator(env, spec, None) else copied
    tree = Tree(simulator, Options(**options), playouts, 0)
    while not row["last"][0]:
        action = tree.choose(row).action
        yield tree
        writer.step(0, action, env.step(action))


def count_nodes(node):
    return 1 + sum(map(count_nodes, node.children.values()))


def test_ucb_by_hand():
    node = Node([0, 1])
    for choice, value in [(0, 1.0), (0, 3.0), (0, 2.0), (0, 2.0), (1, 1.0)]:
        node.record(choice, value)
    assert (node.values, node.visits) == ([2, 1], [4, 1])
    # 2 + b / 2 against 1 + b, where b = 2 c sqrt(ln 5): they meet at c = 0.788.
    assert [node.most_promising(c) for c in (0.78, 0.80)] == [0, 1]


def test_values_are_discounted_returns():
    root = next(moves(games.Lure(), 30, gamma=0.5)).root
    assert root.values[root.actions.index(0)] == pytest.approx(0.1 * (1 + 0.5 + 0.25))
    assert root.total == sum(root.visits) == 30


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_tree_finds_what_flat_monte_carlo_averages_away(scale):
    shared = dict(env_args={"scale": scale}, gamma=1)
    assert plan(games.Lure, 100, exploration=2, **shared).returns == pytest.approx([scale] * 3)
    assert plan(games.Lure, 100, method="flat", **shared).mean == pytest.approx(0.3 * scale)


def test_flat_monte_carlo_takes_the_better_action():
    assert plan(games.Game, 2, 1, method="flat", depth=0).returns == [20]


def test_plans_for_each_outcome_of_chance():
    # A tree of action sequences would value the coin at 0.5, and take the 0.7.
    assert plan(games.Gamble, 200, gamma=1, exploration=1).returns == [1, 1, 1]


@pytest.mark.parametrize("method", ["uct", "flat"])
def test_masks_offsets_and_several_entries(method):
    assert plan(games.Masked, 20, 1, method=method, depth=0).returns == [18]
    assert plan(games.Switches, 60, 1, method=method, depth=0).returns == [4]
    assert plan(games.Masked, 1, 1, method=method).lengths == [3]


def test_the_branch_that_came_true_is_kept():
    episode = moves(games.Game(), 20)
    tree = next(episode)
    (branch,) = [node for (choice, _), node in tree.root.children.items() if choice == tree.chosen]
    before = branch.total
    assert next(episode).root is branch and branch.total == before + 20 > 25


def test_the_tree_stays_bounded_where_all_of_it_is_kept():
    episode = moves(games.Endless(), 20, depth=0, exploration=0)
    sizes = [count_nodes(next(episode).root) for _ in range(30)]
    assert 20 < max(sizes) <= (MOST_KEPT_MOVES + 1) * 20 + 1
    assert max(sizes[15:]) <= max(sizes[:15]) + 2


def test_memory_does_not_grow_from_move_to_move():
    episode, used = moves(qcade.make("Snake"), 50), []
    tracemalloc.start()
    try:
        for _ in range(160):
            next(episode)
            used.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert max(used[80:]) < 1.5 * max(used[:80])


@pytest.mark.parametrize("hunger", [0, 190])
def test_snakes_roll_out_follows_the_boards_rules(hunger):
    env, ends = qcade.make("Snake", size=4), set()
    for seed in range(150):
        env.reset(seed=seed)
        env.unwrapped.board.hunger = hunger
        simulator = SnakeSimulator(env, 0)
        simulator.restart()
        simulator.uniform = random.Random(seed).random
        result = simulator.roll_out(40, 0.9)
        board, uniform = env.unwrapped.board, random.Random(seed).random
        total, ended = 0.0, False
        for step in range(40):
            order = simulator.orders[int(uniform() * 24)]
            free = [stride for stride in order if board.entered[board.head + stride] <= board.tail]
            heading = board.layout.strides.index(free[0]) if free else board.heading
            total += 0.9**step * board.move((heading - board.heading + 1) % 4, uniform)
            if ended := board.over or board.hunger == 200:
                break
        assert result == (pytest.approx(total), ended)
        ends.add((ended, board.over))
    assert ends >= {(False, False), (True, True)} and ((True, False) in ends) == bool(hunger)


def test_snakes_choices_leave_out_sure_deaths():
    env = qcade.make("Snake", size=4)
    env.reset(seed=0)
    simulator = SnakeSimulator(env, 0)
    for action, safe in [(1, [0, 2]), (2, [2])]:  # up to the right wall, then into the corner
        env.step(action)
        simulator.restart()
        assert simulator.choices() == safe


def test_a_wrapped_snake_keeps_its_wrappers_rules():
    def upside_down():
        return gymnasium.wrappers.TransformReward(qcade.make("Snake", size=5), np.negative)

    result = plan(upside_down, 10)
    assert result.returns == [1, 1, 1] and max(result.lengths) < 10


def test_plays_snake_well():
    assert plan("Snake", 100, 5, env_args={"size": 5}).mean >= 15


def test_an_observer_sees_every_real_move_and_the_end():
    seen = []

    def observer(move):
        seen.append((move.number, move.result[0], move.action, move.visits.tolist(), move.values))
        assert move.env.unwrapped.taken == [6] * move.row["age"][0]

    qcade.plan(games.Masked, 2, 2, method="flat", depth=0, workers=2, observer=observer)
    moves = [(step, 1, [1, 1, 0]) for step in range(3)] + [(3, None, [0, 0, 0])]
    assert [move[:4] for move in seen] == [(number, *move) for number in (0, 1) for move in moves]
    np.testing.assert_equal(seen[0][4], [5, 6, np.nan])
