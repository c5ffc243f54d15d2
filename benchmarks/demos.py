"""Learning from datasets. Every one is made here, by a script or by a trained agent."""

import collections
import functools
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from gymnasium.envs.box2d.lunar_lander import heuristic

import qcade
from benchmarks import record, running
from benchmarks.tasks import CARTPOLE, LANDER, seeds
from benchmarks.teachers import write_dataset
from qcade.datasets.dataset import Dataset

DOOR_KEY = "minigrid:MiniGrid-DoorKey-8x8-v0"
D3RLPY = Path(sys.prefix, "d3rlpy/bin/python")
SEEDS = 3
EPISODES = 100
ONE_CORE = dict(workers=0, threads=1)
LEFT, RIGHT, FORWARD, PICK_UP, TOGGLE = 0, 1, 2, 3, 5
HEADINGS = ((1, 0), (0, 1), (-1, 0), (0, -1))


def door_key_teacher(env, obs, generator):
    """The shortest way to face the key, the door or the goal, whichever is next."""
    game = env.unwrapped
    closed = any(cell and cell.type == "door" and not cell.is_open for cell in game.grid.grid)
    wanted, use = ("goal", FORWARD)
    if closed:
        wanted, use = ("door", TOGGLE) if game.carrying else ("key", PICK_UP)
    start = (*game.agent_pos, game.agent_dir)
    first_moves, queue = {start: None}, collections.deque([start])
    while True:
        x, y, heading = state = queue.popleft()
        ahead = (x + HEADINGS[heading][0], y + HEADINGS[heading][1])
        cell = game.grid.get(*ahead)
        if cell and cell.type == wanted:
            return use if state == start else first_moves[state]
        moves = {LEFT: (x, y, (heading - 1) % 4), RIGHT: (x, y, (heading + 1) % 4)}
        if cell is None or cell.can_overlap():
            moves[FORWARD] = (*ahead, heading)
        for move, reached in moves.items():
            if reached not in first_moves:
                first_moves[reached] = move if state == start else first_moves[state]
                queue.append(reached)


def lander_teacher(*error_rates):
    """Gymnasium's own controller, with random actions at one of these rates in each game."""

    def act(env, obs, generator):
        rate = error_rates[env.unwrapped.np_random_seed % len(error_rates)]
        return generator.integers(4) if generator.random() < rate else heuristic(env.unwrapped, obs)

    return act


def _with_and_without(name, env, data, episodes=EPISODES, patience=math.inf, **settings):
    """The run without the data is stopped at `patience` times the other's steps."""
    for seed in seeds(SEEDS):
        run = functools.partial(running.measure, env, episodes, seed=seed, **ONE_CORE, **settings)
        taught = run(demos=data)
        record.save("demos", f"{name}/with/{seed}", taught)
        most = patience * round(taught["steps"], -3)
        alone = run(on_metrics=lambda row, most=most: row["step"] < most)
        record.save("demos", f"{name}/without/{seed}", alone)


def door_key(data, minutes=1):
    scores = write_dataset(data, DOOR_KEY, door_key_teacher, episodes=10)
    record.save("demos", "DoorKey-8x8/data", {"test": np.mean(scores)})
    _with_and_without("DoorKey-8x8", DOOR_KEY, data, minutes=minutes, curiosity=0)


def lander(data):
    scores = write_dataset(data, LANDER.env, lander_teacher(0.25), episodes=20)
    record.save("demos", "LunarLander/data", {"test": np.mean(scores)})
    # On the race's 20 episodes, a lucky evaluation often stops an agent that is not there yet.
    test = dict(eval_every=LANDER.eval_every, eval_episodes=EPISODES, eval_probe=LANDER.probe)
    _with_and_without("LunarLander", LANDER.env, data, stop_at=LANDER.goal, **test)


def pong(data):
    teacher = dict(config="examples/pong_soonest.toml", stop_at=18, seed=0)
    with running.trained("Pong", **teacher, **ONE_CORE) as run:
        agent = run.agent

    def play(env, obs, generator):
        if env.get_wrapper_attr("_elapsed_steps") == 0:
            agent.reset()
        return agent.act(obs)

    keywords = agent._network.settings.env_args
    scores = write_dataset(data, "Pong", play, episodes=5, keep=lambda x: x > 0, **keywords)
    record.save("demos", "Pong/data", {"test": np.mean(scores)})
    _with_and_without("Pong", "Pong", data, 10, patience=2, stop_at=18, eval_every=25_000)


def _transitions(data):
    dataset = Dataset(data)
    rows = np.concatenate(list(dataset.episodes(dataset.spec)))
    real = ~rows["last"][:-1]
    before, after = rows[:-1][real], rows[1:][real]
    return dict(
        observations=before["obs.obs"], actions=after["prev_action"], rewards=after["reward"],
        terminals=after["terminal"], timeouts=after["last"] & ~after["terminal"],
    )  # fmt: skip


def _score(act, env):
    game, total = qcade.make(env), 0.0
    for episode in range(EPISODES):
        (obs, _), over = game.reset(seed=running.TEST_SEED + episode), False
        while not over:
            obs, reward, *ends, _ = game.step(int(act(torch.tensor(obs)[None])))
            total, over = total + float(reward), any(ends)
    return {"test": total / EPISODES}


def _behaviour_cloning(data, env, seed, updates=10_000):
    arrays = _transitions(data)
    x, y = torch.tensor(arrays["observations"]), torch.tensor(arrays["actions"])
    torch.manual_seed(seed)
    nn, mean, spread = torch.nn, x.mean(0), x.std(0)
    layers = [nn.Linear(x.shape[1], 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()]
    network = nn.Sequential(*layers, nn.Linear(128, int(y.max()) + 1))
    optimizer = torch.optim.Adam(network.parameters())
    for batch in torch.randint(len(x), (updates, 256)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network((x[batch] - mean) / spread), y[batch]).backward()
        optimizer.step()
    return _score(lambda obs: network((obs - mean) / spread).argmax(), env)


def _d3rlpy(data, env, seed):
    path = data.with_name("arrays.npz")
    np.savez(path, **_transitions(data))
    command = [D3RLPY, "-m", "benchmarks.d3rlpy_cql", path, str(seed)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    policy = torch.jit.load(path.with_suffix(".pt"))
    return _score(policy, env) | {"train_seconds": float(output.split()[-1])}


def _offline(name, env, data, player, steps):
    scores = write_dataset(data, env, player, steps=steps)
    record.save("demos", f"{name}/data", {"test": np.mean(scores)})
    for seed in seeds(SEEDS):
        figure = running.measure(None, EPISODES, offline=data, seed=seed)
        record.save("demos", f"{name}/with/{seed}", figure)


def offline_lander(data):
    name = "offline LunarLander"
    _offline(name, LANDER.env, data, lander_teacher(0.1, 0.6, 1), 100_000)
    for seed in seeds(SEEDS):
        for peer, run in (("behaviour cloning", _behaviour_cloning), ("d3rlpy", _d3rlpy)):
            record.once("demos", f"{name}/{peer}/{seed}", run, data, LANDER.env, seed)


def offline_cartpole(data):
    def at_random(env, obs, generator):
        return generator.integers(2)

    _offline("offline CartPole", CARTPOLE.env, data, at_random, 50_000)


def main(parts=(offline_cartpole, offline_lander, door_key, lander, pong)):
    for part in parts:
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder, "data"))
