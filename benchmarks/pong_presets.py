"""Named presets on Pong, scaled down for a CPU, until they win more points than they lose."""

import sys

from benchmarks import record, running
from benchmarks.tasks import FIRST_SEED

SCALED_DOWN = "examples/pong_scaled_down.toml"
_DQN = dict(algo="dqn", epsilon_end=0.02, optimizer_epsilon=1e-8)
_DRQN = dict(algo="drqn", epsilon_end=0.02, memory_size=128, batch_size=16)
# A blank frame tells nothing, so both look further ahead for their targets.
_FLICKERING = dict(flicker=0.5, frame_stack=1, n_step=5, steps=1_000_000)
# Each is laid over the example's settings.
RUNS = {
    "dqn": _DQN,
    "clipped": dict(algo="clipped"),
    "rainbow": dict(algo="rainbow"),
    "pqn": dict(
        algo="pqn", num_envs=32, target_every=0, learning_starts=0, steps_per_update=32,
        lr=1e-3, epsilon_steps=100_000,
    ),
    "drqn": _DRQN,
    "dqn, flickering": _DQN | _FLICKERING,
    "drqn, flickering": _DRQN | _FLICKERING,
}  # fmt: skip


def main(names=tuple(RUNS)):
    for name in names:
        settings = dict(config=SCALED_DOWN, seed=FIRST_SEED, **RUNS[name])
        record.save(
            "pong_presets",
            name,
            running.measure(None, 10, curve=running.training_curve, **settings),
        )


if __name__ == "__main__":
    main(sys.argv[1:] or RUNS)
