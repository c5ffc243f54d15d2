"""Scores: every preset, and agents with memory."""

import qcade
from benchmarks import record, running
from benchmarks.tasks import CARTPOLE, EVAL_EPISODES, FIRST_SEED, LANDER, Cue, seeds
from qcade.config.presets import ABOUT

MINATAR_PRESETS = ("dqn", "rainbow", "munchausen", "pqn", "auto")
# No action there changes what comes next, so a long horizon would only add noise.
POPGYM = dict(memory="gru", gamma=0.5, stop_at=0.9, steps=10**6)
MEMORY_TASKS = {
    "cue, LSTM": dict(env=Cue, memory="lstm", stop_at=0.95, eval_episodes=100),
    "cue, GRU": dict(env=Cue, memory="gru", stop_at=0.95, eval_episodes=100),
    "blind CartPole": dict(env=CARTPOLE.env, algo="drqn", hide=(1, 3), stop_at=475, steps=500_000),
    "RepeatPreviousEasy": dict(POPGYM, env="popgym-RepeatPreviousEasy-v0"),
    "RepeatFirstEasy": dict(POPGYM, env="popgym-RepeatFirstEasy-v0"),
}  # fmt: skip
CONTROLS = {
    "cue, no memory": dict(env=Cue, steps=50_000, eval_every=0),
    "blind CartPole, no memory": MEMORY_TASKS["blind CartPole"] | dict(memory="none"),
}


def _race(race, seed, **settings):
    return running.measure(
        race.env, seed=seed, stop_at=race.goal, eval_every=race.eval_every,
        eval_episodes=EVAL_EPISODES, **settings,
    )  # fmt: skip


def presets():
    for algo in ABOUT:
        record.save("presets", algo, _race(CARTPOLE, FIRST_SEED, algo=algo))


def efficient():
    for seed in seeds(3):
        record.save("efficient", str(seed), _race(LANDER, seed, algo="efficient", steps=150_000))


def quantiles():
    """At the peer's settings, as near as can be. Its target too stays fixed for 128 updates."""
    zoo = dict(
        algo="qrdqn", atoms=10, hidden=(256, 256), lr=2.3e-3, batch_size=64, steps_per_update=2,
        target_every=256, epsilon_end=0.04, epsilon_steps=8_000, optimizer_epsilon=0.01 / 64,
        clip_grad_norm=0, normalize=False, normalize_returns=False, n_step=1,
        block_updates=32, steps=CARTPOLE.most_steps,
    )  # fmt: skip
    for seed in seeds(3):
        record.save("quantiles", str(seed), _race(CARTPOLE, seed, **zoo))


def minatar(chosen_seeds=None):
    for seed in chosen_seeds or seeds(2):
        for algo in MINATAR_PRESETS:
            settings = dict(algo=algo, seed=seed, minutes=2, eval_episodes=0)
            record.save(
                "minatar", f"{algo}/{seed}", running.measure("MinAtar/Breakout-v1", 100, **settings)
            )


def memory():
    for name, settings in MEMORY_TASKS.items():
        for seed in seeds(3):
            given = {"eval_episodes": EVAL_EPISODES, "seed": seed, **settings}
            record.save("memory", f"{name}/{seed}", running.measure(test_episodes=100, **given))
    for name, settings in CONTROLS.items():
        figure = running.measure(test_episodes=400, seed=FIRST_SEED, **settings)
        record.save("memory", f"{name}/{FIRST_SEED}", figure)


def _distance(policy, episodes, **where):
    played = qcade.evaluate(policy, episodes, running.TEST_SEED, **where)
    return played.info | {"test": played.mean}


def _mario_baselines(level):
    record.save("mario", "random", _distance("random", 16, env=level))
    for policy in (f"constant:{action}" for action in range(5)):
        # By 300 steps each is dead, or stuck for good.
        record.save("mario", policy, _distance(policy, 2, env=level, max_steps=300))


def mario(minutes=60):
    level = "SuperMarioBros-1-1-v0"
    if not record.measured_here("mario", "constant:4"):
        _mario_baselines(level)
    with running.trained_for(minutes, level, env_args={"sticky": 0.25}) as (run, figure):
        record.save("mario", "auto", figure | _distance(run.agent, 30))
