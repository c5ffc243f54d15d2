"""From what the user gave to every setting: the preset, then the file, then the flags."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from qcade.config import recipes
from qcade.config.checks import (
    HARD_RULES,
    PLAIN_CONVOLUTIONS,
    check,
    is_board,
    may_reset,
    row_pool_applies,
)
from qcade.config.presets import MARIO, NATURE, PRESETS, SMALL, Choices
from qcade.config.settings import Settings
from qcade.config.values import merged
from qcade.errors import UsageError, notes
from qcade.machine import thread_limit
from qcade.spec import Family, Spec

LARGEST_GRID = 24
LARGEST_DENSE_BOARD = 10
LARGEST_LINED_BOARD = 15
POOLED_ROWS = range(3, 33)  # fewer have nothing to share, and more would slow every update
LEAST_TRIES = 8  # of each action in a warm-up, on average
SLOWEST_ACTING_TARGET = 0.005
HISTOGRAM_ATOMS = 41
STEPS_PER_EMULATED_EPISODE = 5_000  # of training, for each one that an evaluation plays
FEWEST_EVAL_EPISODES = 3

# Giving the first, other than as 0, turns the second off in the layers below.
_DISPLACES: tuple[tuple[str, str, Any], ...] = (
    ("n_step", "td_lambda", 0.0),
    ("td_lambda", "n_step", 1),
    ("target_every", "target_tau", 0.0),
    ("target_tau", "target_every", 0),
    ("reward_scale", "normalize_returns", False),
)
# What the user sets, `auto` leaves alone: giving the first turns the second off.
_AUTOS_OWN_WAYS = {
    "curiosity": "curiosity_rewards",
    "exploration_rule": "curiosity",
    "offline": "curiosity",
    "demos": "curiosity",
    "gamma": "gamma_steps",
    "eval_every": "eval_share",
    "eval_episodes": "final_episodes",
}
_ATOMS = {"scalar": 1, "categorical": 51, "quantile": 200, "implicit": 8}
_SMALL_ATOMS = {**_ATOMS, "categorical": 101, "quantile": 16}


def overlay(below: Choices, above: Choices) -> Choices:
    displaced = {other: off for name, other, off in _DISPLACES if above.get(name)}
    return merged({**below, **displaced}, above)


def over_file(file: Choices, flags: Choices) -> Choices:
    if "algo" in file and flags.get("algo", file["algo"]) != file["algo"]:
        raise UsageError(
            f"The settings file is for algo {file['algo']}, so {flags['algo']} would only half "
            "apply. Leave out --algo, or change it in the file."
        )
    return overlay(file, flags)


def environment_defaults(given: Choices, family: Family, device: str) -> Choices:
    """The choices that come first, because the rest follow from the environment that they build."""
    algo, keywords = given.get("algo", "auto"), {}
    light = "torso" not in given or given["torso"] in recipes.LIGHT_TORSOS
    if family == "atari" and algo != "auto":
        keywords = PRESETS[algo].atari.get("env_args", {})
    elif family == "atari" and device == "cpu" and light:
        keywords = {"screen": recipes.ATARI_SCREEN_ON_CPU}
    return {"env_args": keywords}


def default_torso(spec: Spec) -> str:
    if not spec.images:
        return "mlp"
    largest = max(max(field.picture[:2]) for field in spec.images)
    return "grid" if largest <= LARGEST_GRID else "nature"


def _is_wide_table(spec: Spec) -> bool:
    """A grid of single numbers, large enough that convolutions would cost ten times as much."""
    if default_torso(spec) != "grid" or any(field.categories for field in spec.images):
        return False
    return all(field.picture[2] == 1 and field.size > 256 for field in spec.images)


def suits_tuning(given: Choices) -> bool:
    """Whether a recipe made for one environment, as it comes, still applies."""
    altered = any(map(given.get, ("env_args", "hide", "flicker")))
    return not altered and given.get("memory", "none") == "none"


def _two_players(spec: Spec) -> Choices:
    if not spec.images:
        return {"torso": "mlp", **recipes.TWO_PLAYERS}
    if is_board(spec, LARGEST_LINED_BOARD):
        return recipes.PLACES
    # On a small board, dense layers learned more in a CPU's second than convolutions did.
    side = max(max(field.picture[:2]) for field in spec.images)
    return {"torso": "mlp" if side <= LARGEST_DENSE_BOARD else "grid", **recipes.BOARD}


def _auto(given: Choices, spec: Spec, tuned: bool) -> Choices:
    if spec.family != "other":
        size = {} if given["device"] == "cpu" else recipes.ATARI_ON_GPU
        own = recipes.PAIR if len(spec.parts) > 1 else recipes.ONE_GAME
        return recipes.ATARI | (recipes.MARIO if spec.family == "mario" else own) | size
    by_torso = {"mlp": recipes.VECTOR, "grid": recipes.GRID, "nature": recipes.PIXELS}
    torso = "mlp" if _is_wide_table(spec) else default_torso(spec)
    recipe = {"torso": torso, **by_torso[torso]}
    if spec.players == 2 and default_torso(spec) != "nature":
        recipe = _two_players(spec)
    elif spec.tables and all(field.shape[0] in POOLED_ROWS for field in spec.tables):
        recipe |= recipes.TABLE
    own = recipes.TUNED.get(given.get("env", ""), {}) if tuned else {}
    if not own.keys() <= given.keys():
        notes.info(f"auto uses its recipe for {given['env']}.")
    return overlay(recipe, own)


def _with_data(recipe: Choices, given: Choices) -> Choices:
    if given.get("demos") and recipe["torso"] == "grid":
        return recipe | recipes.DEMOS_ON_A_GRID
    if given.get("demos"):
        share = max(recipes.LEAST_WIDENING_WITH_DEMOS, recipe.get("advantage_learning", 0))
        return recipe | {"advantage_learning": share}
    return recipe | recipes.OFFLINE if given.get("offline") else recipe


def _rule_follows(recipe: Choices, given: Choices, spec: Spec) -> Choices:
    """`auto` gives up its own head and widened gaps where the user's choice needs plain ones."""
    if recipe.get("value_smoothing") and "value_smoothing" not in given:
        if given.keys() & {"head", "loss"} or given.get("value_rescaling"):
            recipe = recipe | dict(head="scalar", value_smoothing=0.0, loss="squared")
    elif given.get("value_smoothing") is not None:
        recipe = recipe | {"head": "categorical" if given["value_smoothing"] else "scalar"}
    if spec.masked or given.get("next_value", "max") not in HARD_RULES:
        recipe = recipe | {"advantage_learning": 0.0}
    if given.get("demos") and recipe.get("value_smoothing") and "value_smoothing" not in given:
        recipe = recipe | recipes.DEMOS_WITH_HISTOGRAM
    if Settings(**recipe | given).learns_distribution:
        return overlay(recipe, {"n_step": 3})
    return recipe


def _auto_follows(
    recipe: Choices, given: Choices, spec: Spec, cores: int, time_step: Callable[[], float] | None
) -> Choices:
    steps, updates = (recipe | given)["steps"], recipes.FEWEST_UPDATES
    if time_step and given.keys() & {"steps", "episodes", "minutes", "offline"} == {"minutes"}:
        steps, updates = recipes.affordable(recipe, given["minutes"], time_step(), cores, spec)
    # A sweep may hold a recipe from before these settings, which must stay as it was.
    if "eval_share" in recipe and spec.family != "other":
        recipe = recipes.fitted_to_atari_budget(recipe, steps)
    elif "eval_share" in recipe:
        recipe = recipes.fitted_to_budget(recipe, steps, updates)
        recipe["cut_n_step"] = (recipe | given)["cut_traces"]
        if given.get("memory", "none") != "none":
            recipe["auxiliary"] = "reward"
    recipe = recipe | {
        "learning_starts": min(recipe["learning_starts"], steps // 4),
        "epsilon_steps": min(recipe["epsilon_steps"], steps // 2),
    }
    recipe |= {off: 0 for name, off in _AUTOS_OWN_WAYS.items() if name in given and off in recipe}
    if "eval_episodes" in given:
        recipe["eval_probe"] = 0
    if given.keys() & {"reward_clip", "reward_scale"} and "reward_exponent" in recipe:
        # The user's numbers are in the units of rewards that are clipped, or left as they are.
        clip = recipes.ATARI["reward_clip"]
        recipe |= {"reward_clip": clip, "reward_exponent": 1.0, "normalize_returns": False}
    return _rule_follows(recipe, given, spec)


def _named(algo: str, spec: Spec) -> Choices:
    preset = PRESETS[algo]
    if spec.family != "other":
        return overlay(overlay(NATURE, preset.rule), preset.atari)
    small = {**SMALL, "torso": default_torso(spec), **({"hidden": (128,)} if spec.images else {})}
    return overlay(overlay(small, preset.rule), preset.small)


def _windows_follow(base: Settings, chosen: Settings, given: Choices, spec: Spec) -> Choices:
    follow: Choices = {}
    if chosen.recurrent and not base.recurrent:
        # A window's rows are alike, so a small task gets larger and rarer batches of them.
        larger = 1 if chosen.on_policy or spec.family != "other" else 4
        window = given.get("window", base.window if chosen.on_policy else 32)
        follow = dict(window=window, window_start="stored", block_updates=1, block_windows=0)
        follow["batch_size"] = max(4, larger * base.batch_size // window)
        follow["steps_per_update"] = larger * base.steps_per_update
    elif not chosen.recurrent:
        follow = dict(burn_in=0, window_start="zero")
        if not (chosen.td_lambda or chosen.cuts_n_step or chosen.on_policy):
            follow |= dict(window=1, block_windows=0)
        elif base.window == 1:
            follow["window"] = 8
    if chosen.window_start == "episode":
        follow |= dict(burn_in=0, window=min(spec.episode_limit or 200, 200))
    if chosen.recurrent or chosen.on_policy or not chosen.td_lambda:
        follow["select_exponent"] = 0.0
    if chosen.on_policy:
        follow["prioritized"] = False
    return follow


def _network_follows(base: Settings, chosen: Settings, given: Choices, spec: Spec) -> Choices:
    follow: Choices = {"atoms": _ATOMS[chosen.head], "hidden": base.hidden}
    if spec.family == "other":
        follow |= dict(atoms=_SMALL_ATOMS[chosen.head], soft_temperature=0.003)
    if chosen.value_smoothing:
        follow["atoms"] = HISTOGRAM_ATOMS
    if chosen.recurrent and not base.recurrent and not spec.images:
        follow |= dict(hidden=(64,), memory_size=64)
    if chosen.torso not in PLAIN_CONVOLUTIONS:
        follow["global_pool"] = 0
    if not row_pool_applies(chosen.torso, spec):
        follow["row_pool"] = 0
    # A head needs learned features below it: from convolutions, a memory, or a dense layer.
    below = 0 if spec.images or chosen.recurrent else 1
    layers = len((follow | given)["hidden"])
    return follow | {"head_layers": min(base.head_layers, max(0, layers - below))}


def _exploration_follows(base: Settings, chosen: Settings, given: Choices, spec: Spec) -> Choices:
    start, end = base.epsilon_start, base.epsilon_end
    if not start and not chosen.noisy:
        start, end = 1.0, 0.01  # something must explore
    end = min(end, given.get("epsilon_start", 1.0))
    start = max(start, given.get("epsilon_end", 0.0))
    # Scales are fitted to the warm-up, and an action that it misses may never be tried.
    rate = start**3 if chosen.epsilon_ladder else start  # about a ladder's mean
    too_few = start < 1 and rate * chosen.learning_starts < LEAST_TRIES * spec.actions.count
    random_warm_up = too_few and not given.keys() & {"epsilon_start", "init_from"}
    return {"epsilon_start": start, "epsilon_end": end, "random_warm_up": random_warm_up}


def _data_follows(chosen: Settings) -> Choices:
    if chosen.offline:
        return dict(conservative=0.1, learning_starts=0, prioritized=False, replay_size=1)
    if not chosen.demos:
        return {}
    # The agent starts with its teacher's policy, so it has less need of random actions.
    steps = max(chosen.lr_steps or chosen.steps or 0, recipes.SMALLEST_BUDGET)
    return dict(
        demo_updates=min(1_000, steps // 10),
        margin_steps=max(chosen.epsilon_steps, steps // 10),
        epsilon_start=max(min(chosen.epsilon_start, 0.1), chosen.epsilon_end),
        random_warm_up=False,
    )


def _target_follows(chosen: Settings) -> Choices:
    """Only a target that follows closely is fit to act, to be evaluated and to be saved."""
    return {} if chosen.target_tau >= SLOWEST_ACTING_TARGET else {"act_with": "online"}


def _evaluation_follows(base: Settings, given: Choices, spec: Spec) -> Choices:
    """An emulator's episodes are long, so ten of them would take longer than a short run."""
    if spec.family == "other" or not given.get("steps"):
        return {}
    affordable = max(FEWEST_EVAL_EPISODES, given["steps"] // STEPS_PER_EMULATED_EPISODE)
    return {"eval_episodes": min(base.eval_episodes, affordable)}


def _followers(preset: Choices, given: Choices, spec: Spec) -> Choices:
    """The preset's choices that must follow the user's, for the two to work together."""
    base, chosen = Settings(**preset), Settings(**overlay(preset, given))
    return (
        _windows_follow(base, chosen, given, spec)
        | _network_follows(base, chosen, given, spec)
        | _exploration_follows(base, chosen, given, spec)
        | _target_follows(chosen)
        | _data_follows(chosen)
        | _evaluation_follows(base, given, spec)
        | ({} if may_reset(chosen) else {"reset_steps": 0})
    )


def _threads(settings: Settings, spec: Spec, cores: int) -> int:
    """Extra threads slow a small network, and any network while emulators need the cores."""
    if settings.device != "cpu" or settings.torso in ("mlp", "grid", "board"):
        return 1
    if settings.torso in recipes.LIGHT_TORSOS or spec.family == "mario":
        return max(1, min(4, cores // 3))
    return min(8, cores)


def defaults(given: Choices, spec: Spec, tuned: bool) -> Choices:
    """The preset's own choices for this environment and device."""
    algo = given.get("algo", "auto")
    preset = _with_data(_auto(given, spec, tuned), given) if algo == "auto" else _named(algo, spec)
    if spec.players == 2:  # a move must not be blamed for the exploring blunders that follow it
        preset = preset | dict(
            cut_traces=True, cut_n_step=True, curiosity=0.0, reset_steps=0, eval_episodes=100
        )
    return preset | (MARIO if spec.family == "mario" else {})


def resolve(
    given: Choices,
    spec: Spec,
    cores: int,
    pinned: Choices | None = None,
    time_step: Callable[[], float] | None = None,
) -> Settings:
    """`given` holds a real device and the environment's final keywords.

    `pinned` is an earlier answer of `defaults`, to use in place of today's. `time_step` measures
    the environment's seconds a step, and is called only when `minutes` is the sole budget.
    """
    algo = given.get("algo", "auto")
    if given.get("eval_episodes") == 0:
        given = {"stop_on": "train_mean", **given}
    preset = dict(pinned or defaults(given, spec, suits_tuning(given)))
    if algo == "auto":
        preset = _auto_follows(preset, given, spec, cores, time_step)
    preset |= _followers(preset, given, spec)
    if given.keys() & {"episodes", "minutes"}:
        preset["steps"] = None
    settings = Settings(**overlay(preset, given))
    if algo == "auto" and "replay_size" in given and "num_envs" not in given:
        room = settings.replay_size * settings.num_envs // settings.least_replay
        settings = replace(settings, num_envs=max(1, min(settings.num_envs, room)))
    last: Choices = {"threads": min(_threads(settings, spec, cores), thread_limit() or cores)}
    if settings.on_policy:
        rollout = settings.num_envs * settings.window
        last["block_updates"] = max(1, round(rollout / settings.steps_per_update))
        last["replay_size"] = max(settings.least_replay, settings.learning_starts)
    else:
        last["replay_size"] = max(settings.least_replay, settings.replay_size)
    settings = replace(settings, **{key: last[key] for key in last.keys() - given.keys()})
    check(settings, spec)
    return settings
