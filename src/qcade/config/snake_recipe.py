"""What `auto` lays over its vector recipe for Snake."""

from qcade.config.presets import Choices

# Steps are nearly free, so it takes many for each update. One random move can end a long snake,
# so epsilon falls almost to nothing.
SNAKE: Choices = dict(
    steps=3_000_000, num_envs=128, steps_per_update=64.0, replay_size=300_000,
    learning_starts=10_000, epsilon_end=0.002, epsilon_steps=200_000, lr_steps=3_000_000,
    lr_end_fraction=0.1, eval_every=250_000, log_every=25_000,
)  # fmt: skip
