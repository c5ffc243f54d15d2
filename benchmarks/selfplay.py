"""Self-play with default settings, against OpenSpiel's players: python -m benchmarks.selfplay

Every game starts from the empty board, seats alternate, and a score counts a draw as half.
"""

import argparse
import sys

import pyspiel

from benchmarks.record import save
from benchmarks.running import figures, trained
from benchmarks.tasks import seeds
from qcade.envs.source import Source
from qcade.planning.matches import advise

# For each game: its name in qcade, the minutes of training, and its matches. A match has the
# agent's playouts, the opponent's simulations (0 is random play), and the target.
GAMES = {
    "tic-tac-toe": ("TicTacToe", 20 / 60, []),
    "connect-four": ("ConnectFour", 10, [(0, 0, 0.99), (0, 1_000, 0.5), (200, 10_000, 0.5)]),
    "pettingzoo": ("pettingzoo:classic/connect_four-v3", 5, [(0, 0, 0.97)]),
}


def mover(agent, name, playouts):
    """A function from the moves so far to the agent's. OpenSpiel numbers them as qcade does."""
    source = Source.of(name)
    return lambda moves: advise(agent._network, source, 0, moves, playouts).action


def every_reply(move):
    """How many lines of tic-tac-toe there are from both seats, and how many the agent loses."""

    def results(state, seat):
        if state.is_terminal():
            return [state.returns()[seat]]
        mine = state.current_player() == seat
        actions = [move(state.history())] if mine else state.legal_actions()
        return [result for action in actions for result in results(state.child(action), seat)]

    start = pyspiel.load_game("tic_tac_toe").new_initial_state()
    found = results(start, 0) + results(start, 1)
    return {"lines": len(found), "lost": found.count(-1), "met": -1 not in found}


def opponent(game, seat, simulations, seed):
    if not simulations:
        return pyspiel.make_uniform_random_bot(seat, seed)
    rollouts = pyspiel.RandomRolloutEvaluator(n_rollouts=1, seed=seed)
    return pyspiel.MCTSBot(
        game, rollouts, uct_c=2.0, max_simulations=simulations, max_memory_mb=1000, solve=True,
        seed=seed, verbose=False,
    )  # fmt: skip


def connect_four_match(move, simulations, games, seed):
    game, results, histories = pyspiel.load_game("connect_four"), [], set()
    for number in range(games):
        state, seat = game.new_initial_state(), number % 2
        bot = opponent(game, 1 - seat, simulations, seed * games + number)
        while not state.is_terminal():
            mine = state.current_player() == seat
            state.apply_action(move(state.history()) if mine else bot.step(state))
        results.append(state.returns()[seat])
        histories.add((seat, *state.history()))
    return {
        "score": (1 + sum(results) / games) / 2,
        "wins": results.count(1),
        "draws": results.count(0),
        "losses": results.count(-1),
        "distinct_games": len(histories),
    }


def measure(key, seed, games, scale):
    name, minutes, matches = GAMES[key]
    with trained(name, minutes=minutes * scale, seed=seed) as run:
        found, agent = figures(run) | {"minutes": minutes * scale}, run.agent
    if name == "TicTacToe":
        found["every reply"] = every_reply(mover(agent, name, 0))
    for playouts, simulations, target in matches:
        result = connect_four_match(mover(agent, name, playouts), simulations, games, seed)
        against = f"MCTS {simulations}" if simulations else "random"
        result |= {"target": target, "met": result["score"] >= target}
        found[f"{playouts} playouts against {against}"] = result
    return found


def main(words=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GAMES, default=list(GAMES))
    parser.add_argument("--seeds", nargs="+", type=int, default=seeds(3))
    parser.add_argument("--games", type=int, default=200, help="in each match")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the training times")
    args = parser.parse_args(list(words))
    for key in args.only:
        for seed in args.seeds:
            save("selfplay", f"{key}-seed-{seed}", measure(key, seed, args.games, args.scale))


if __name__ == "__main__":
    main(sys.argv[1:])
