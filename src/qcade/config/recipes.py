"""What `auto` chooses. These may improve between releases; a run's config.toml pins them."""

import math

from qcade.config.presets import Choices
from qcade.spec import Spec

_COMMON: Choices = dict(
    layer_norm=True, dueling=True, clip_grad_norm=10.0, act_with="target", num_envs=16
)

# Squared loss, even dealing and cut traces keep the values true, whatever the rewards' noise.
VECTOR: Choices = dict(
    _COMMON, steps=200_000, hidden=(128, 128), normalize=True, normalize_returns=True,
    adaptive_scales=True, loss="squared", td_lambda=0.9, cut_traces=True, window=16,
    block_updates=8, batch_size=256, steps_per_update=16.0, lr=1e-3, lr_end_fraction=0.1,
    target_tau=0.05, replay_size=100_000, learning_starts=1_000, epsilon_end=0.05,
    epsilon_steps=20_000, curiosity=1.0, curiosity_rewards=300, reset_steps=66_666,
    eval_every=5_000, eval_share=0.12, eval_probe=3, final_episodes=2_000,
)  # fmt: skip

# Over another recipe, where rows may be entities of one kind.
TABLE: Choices = dict(row_pool=64)

# With a long horizon a wasted move costs less than the network's error, and the greedy policy goes
# in circles. So the discount starts low, and the two recipes below widen the actions' gaps.
_PICTURES: Choices = dict(
    VECTOR, steps=1_000_000, hidden=(128,), num_envs=32, batch_size=128, steps_per_update=32.0,
    learning_starts=5_000, epsilon_end=0.01, epsilon_steps=50_000, eval_every=50_000,
    log_every=5_000, gamma_start=0.85, gamma_steps=300_000,
)  # fmt: skip

# On a grid, what lies near what matters more than where.
GRID: Choices = dict(_PICTURES, global_pool=32, lr=2e-3, advantage_learning=0.8, td_lambda=0.7)

PIXELS: Choices = dict(
    _PICTURES, torso="small", center_frames=True, num_envs=16, batch_size=64,
    steps_per_update=16.0, advantage_learning=0.5,
)  # fmt: skip

# Moves are cheap, so each update takes many. Self-play left to itself repeats a few games, and
# cut traces keep the values true however many moves are random.
TWO_PLAYERS: Choices = dict(
    VECTOR, steps=300_000, num_envs=128, steps_per_update=64.0, lr=3e-3, target_tau=0.2,
    replay_size=200_000, epsilon_end=0.4, eval_every=50_000, log_every=10_000,
)  # fmt: skip

# Games are longer, and random moves would end most of them early.
BOARD: Choices = dict(
    TWO_PLAYERS, steps=3_000_000, hidden=(256, 256), lr=1e-3, lr_steps=3_000_000, target_tau=0.1,
    learning_starts=5_000, epsilon_end=0.1, epsilon_steps=50_000, eval_every=250_000,
    log_every=25_000,
)  # fmt: skip

# Over BOARD, where each action has a place on it.
PLACES: Choices = dict(
    BOARD, torso="board", hidden=(128,), num_envs=256, steps_per_update=128.0, lr=2e-3,
    gamma=0.97, td_lambda=0.7,
)  # fmt: skip

# A short horizon is learned sooner, so the discount starts low.
ATARI: Choices = dict(
    _COMMON, steps=1_000_000, torso="small", hidden=(256,), center_frames=True, frame_stack=4,
    frame_differences=2.0, factored_actions=True, head="categorical", value_smoothing=0.75,
    adaptive_scales=True, advantage_learning=0.7, td_lambda=0.8, gamma_start=0.97, gamma=0.99,
    num_envs=32, batch_size=128, steps_per_update=32.0, window=16, block_updates=8,
    block_windows=0, select_exponent=0.0, lr=1e-3, lr_end_fraction=0.1, target_tau=0.1,
    replay_size=100_000, learning_starts=5_000, epsilon_end=0.01, epsilon_steps=30_000,
    reward_clip=1.0, life_terminal=True, eval_epsilon=0.001, eval_every=50_000, eval_share=0.05,
    eval_probe=2, log_every=5_000,
)  # fmt: skip

# Over ATARI, for one game. Clipping would pay a ghost no more than a pellet, and raw rewards are
# too uneven to learn well. Short strides keep where a ball or a bullet is.
ONE_GAME: Choices = dict(torso="fine", reward_clip=0.0, reward_exponent=0.5, normalize_returns=True)

LIGHT_TORSOS = ("small", "fine")
# A quarter of each side: the cheapest resize, and few enough pixels for a CPU.
ATARI_SCREEN_ON_CPU = [52, 40]

ATARI_ON_GPU: Choices = dict(
    torso="nature", hidden=(512,), num_envs=64, batch_size=256, steps_per_update=32.0,
    block_updates=16, block_windows=256, lr=3e-4, replay_size=500_000, steps=10_000_000,
    eval_every=100_000, log_every=10_000,
)  # fmt: skip

# One game may want the button held while the other fires only on a new press. Finding that out
# takes longer exploration, and evaluation keeps the published rate of random actions.
PAIR: Choices = dict(feedback=True, epsilon_steps=60_000, eval_epsilon=0.01)

# A jump needs a new press too. Progress is paid at once, so a short horizon is enough. The
# emulator is slow, so each step is learned from twice as often.
MARIO: Choices = dict(feedback=True, gamma=0.97, num_envs=16, steps_per_update=16.0)

# A dataset's rows never put a wrong choice between near ties to the test, so gaps are widened.
LEAST_WIDENING_WITH_DEMOS = 0.5
# On a grid, a move that does nothing is such a tie, and the greedy policy would repeat it for ever.
DEMOS_ON_A_GRID: Choices = dict(margin=0.4, td_lambda=0.9)
# Beside a histogram's cross-entropy, the usual margin is too faint to teach the shown actions.
DEMOS_WITH_HISTOGRAM: Choices = dict(margin=0.8, margin_weight=5.0)
# Poor players' data is full of large gaps, and ten times those would drown the small ones.
OFFLINE: Choices = dict(advantage_learning=0.9, advantage_cap=0.7)

# Laid over the above for the environments that they name.
TUNED: dict[str, Choices] = {
    # Steps are nearly free, so it takes many for each update. One random move can end a long
    # snake, so epsilon falls almost to nothing.
    "Snake": dict(
        steps=3_000_000, num_envs=128, steps_per_update=64.0, replay_size=300_000,
        learning_starts=10_000, epsilon_end=0.002, epsilon_steps=200_000, lr_steps=3_000_000,
        lr_end_fraction=0.1, eval_every=250_000, log_every=25_000, gamma_steps=0,
        advantage_learning=0.0, td_lambda=0.9, lr=1e-3, global_pool=0,
    ),
}  # fmt: skip

SMALLEST_BUDGET = 5_000  # a smaller one gets the same recipe
SMALLEST_ATARI_BUDGET = 100_000
FEWEST_UPDATES = 4_000
LARGE_BUDGET = 2_000_000
# On one core of a modest laptop, with its share of acting and of valuing a block.
_UPDATE_SECONDS = {"mlp": 0.005, "grid": 0.012, "board": 0.015}


def fitted_to_budget(recipe: Choices, steps: int, updates: int) -> Choices:
    """A small budget learns early and reuses each step many times, to make `updates` in all. A
    large one gets a larger network and replay, and a lower learning rate."""
    steps = max(steps, SMALLEST_BUDGET)
    fitted: Choices = dict(
        steps_per_update=min(recipe["steps_per_update"], max(1.0, steps // updates)),
        num_envs=min(recipe["num_envs"], max(4, steps // 2_000)),
        learning_starts=min(recipe["learning_starts"], steps // 20),
        epsilon_steps=min(max(recipe["epsilon_steps"], steps // 20), steps // 4),
        eval_every=min(recipe["eval_every"], round(steps // 5, -3)),
        lr_steps=steps,
        curiosity_steps=steps * 9 // 10,
        gamma_steps=min(recipe.get("gamma_steps", 0), steps),
    )
    if recipe.get("reset_steps"):
        fitted["reset_steps"] = steps // 3  # a new network needs time to catch up
    if steps >= LARGE_BUDGET and "lr_steps" not in recipe:
        wider = tuple(2 * width for width in recipe["hidden"])
        fitted |= dict(hidden=wider, lr=recipe["lr"] / 2, replay_size=min(steps // 5, 1_000_000))
    return recipe | fitted


def fitted_to_atari_budget(recipe: Choices, steps: int) -> Choices:
    """The schedules span the budget. A large one gets a larger network and replay."""
    steps = max(steps, SMALLEST_ATARI_BUDGET)
    fitted: Choices = dict(
        lr_steps=steps,
        gamma_steps=max(steps, LARGE_BUDGET // 2),
        epsilon_steps=max(recipe["epsilon_steps"], steps // 40),
        replay_size=max(recipe["replay_size"], min(steps // 4, 1_000_000)),
    )
    if steps >= LARGE_BUDGET and recipe["torso"] in LIGHT_TORSOS:
        fitted |= dict(hidden=(512,), lr=0.7 * recipe["lr"])
    return recipe | fitted


def affordable(
    recipe: Choices, minutes: float, step_seconds: float, cores: int, spec: Spec
) -> tuple[int, int]:
    """About how many steps and updates fit, where an environment's step takes `step_seconds`."""
    update_seconds = len(spec.parts) * _UPDATE_SECONDS.get(recipe["torso"], 0.02)
    if recipe["torso"] == "mlp":
        update_seconds *= max(recipe["hidden"]) / 128
    elif spec.family != "other" and recipe["torso"] in LIGHT_TORSOS:
        pixels = max((field.size for field in spec.images), default=0)
        update_seconds *= max(1, pixels / math.prod(ATARI_SCREEN_ON_CPU))
    learning = update_seconds / recipe["steps_per_update"]
    if spec.family == "other":
        stepping = step_seconds / max(1, cores - 1)  # the learner takes one core
    else:
        stepping = (step_seconds + learning) / cores  # emulators fill whatever time it leaves
    each = max(stepping, learning)
    # A sixth of the time is evaluation.
    steps, updates = (max(1, int(float(f"{50 * minutes / x:.2g}"))) for x in (each, update_seconds))
    return steps, min(updates, FEWEST_UPDATES)
