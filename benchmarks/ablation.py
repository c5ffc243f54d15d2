"""The Atari recipe, and then each of its ingredients taken out in turn."""

from benchmarks import record, running
from benchmarks.atari import GAMES_SCORED
from benchmarks.tasks import FIRST_SEED

# A small ball, uneven rewards, and many actions with a slow start.
GAMES = ("Breakout", "MsPacman", "Boxing")
STEPS = 400_000
CHANGES = {
    "whole": {},
    "small torso": dict(torso="small"),
    "no histogram": dict(head="scalar", loss="squared"),
    "clipped rewards": dict(reward_clip=1),
    "no differences": dict(frame_differences=0),
    "no gaps": dict(advantage_learning=0),
    "no factors": dict(factored_actions=False),
    "fixed discount": dict(gamma_steps=0),
    "none of those four": dict(
        frame_differences=0, advantage_learning=0, factored_actions=False, gamma_steps=0
    ),
    # Not a change of recipe: it shows how far two runs differ by chance.
    "another seed": dict(seed=FIRST_SEED + 1),
}


def main(changes=tuple(CHANGES), games=GAMES):
    for name in changes:
        settings = dict(steps=STEPS, seed=FIRST_SEED, workers=0, eval_episodes=0) | CHANGES[name]
        for game in games:
            figure = running.measure(
                f"ALE/{game}-v5", GAMES_SCORED, curve=running.training_curve, **settings
            )
            record.save("ablation", f"{name}/{game}", figure)
