"""The tables of Atari's speeds and scores."""

from statistics import fmean, geometric_mean

from benchmarks.ablation import CHANGES, GAMES
from benchmarks.atari import PONG_RECIPES, SIX_GAMES, UNSEEN_GAMES, normalised
from benchmarks.figures import each, figures, group
from benchmarks.pong_presets import RUNS as PONG_PRESETS
from benchmarks.tasks import FIRST_SEED


def profile():
    yield "Function", "Its own share of the time"
    for name, share in figures("profile")["Pong"]["shares"]:
        yield f"`{name}`", f"{share:.0%}"


def _in_bare_steps(run, seconds):
    bare = run.get("bare_steps_per_second")
    return f"{round(run[seconds] * bare, -4):,.0f}" if bare else ""


def pong():
    yield (
        "Settings", "Seed", "Steps", "Training (s)", "Its share of the bare speed",
        "Whole command (s)", "That time in bare steps", "On 10 fresh games",
    )  # fmt: skip
    for name, flags in PONG_RECIPES.items():
        settings = f"`{' '.join(flags)}`" if flags else "defaults"
        for seed, run in enumerate(group("atari", name), FIRST_SEED):
            share = run["steps"] / run["train_seconds"] / run["bare_steps_per_second"]
            yield (
                settings, seed, f"{run['steps']:,}", f"{run['train_seconds']:.0f}", f"{share:.0%}",
                f"{run['command_seconds']:.0f}", _in_bare_steps(run, "command_seconds"),
                f"{run['test']:.1f}",
            )  # fmt: skip


def atari_runs(budget="1M"):
    found, games = figures("atari_games"), SIX_GAMES + UNSEEN_GAMES
    return {game: found[key] for game in games if (key := f"{budget}/{game}") in found}


def _game_rows(runs):
    for game, run in runs.items():
        score = f"{run['test']:,.0f}", f"{normalised(game, run['test']):.2f}"
        time = f"{run['seconds'] / 60:.0f}", _in_bare_steps(run, "seconds")
        yield game, f"{run['steps']:,}", *time, *score


def atari_games():
    runs = atari_runs()
    yield "Game", "Steps", "Minutes", "In bare steps", "On 30 fresh games", "Human-normalised"
    yield from _game_rows(runs)
    if runs.keys() >= set(SIX_GAMES):
        figure = geometric_mean(normalised(game, runs[game]["test"]) for game in SIX_GAMES)
        yield "Geometric mean of the six", "", "", "", "", f"{figure:.2f}"
    yield from _game_rows(atari_runs("4M"))


def _flags(settings):
    words = []
    for key, value in settings.items():
        flag = key.replace("_", "-")
        words.append(f"--no-{flag}" if value is False else f"--{flag} {value}")
    return f"`{' '.join(words)}`" if words else ""


def ablation():
    runs = figures("ablation")
    yield "Recipe", "Flags", *GAMES, "Geometric mean, normalised"
    for name, settings in CHANGES.items():
        own = {game: runs[f"{name}/{game}"] for game in GAMES}
        figure = geometric_mean(normalised(game, run["test"]) for game, run in own.items())
        scores = (f"{run['test']:,.0f}" for run in own.values())
        yield name, _flags(settings), *scores, f"{figure:.2f}"


def pong_preset_runs():
    found = figures("pong_presets")
    return {name: found[name] for name in PONG_PRESETS if name in found}


def pong_presets():
    yield "Flags", "Steps", "Minutes", "Last 20 training games", "On 10 fresh games"
    for name, run in pong_preset_runs().items():
        scores = (f"{run[key]:.1f}" for key in ("score", "test"))
        yield _flags(PONG_PRESETS[name]), f"{run['steps']:,}", f"{run['seconds'] / 60:.0f}", *scores


def pair():
    yield "Pair", "Policy, 50 episodes", "First game", "Second game"
    for name, run in figures("pair").items():
        games = name.split("+")
        scores = {key: x for key, x in figures("pair_baselines").items() if list(x) == games}
        scores[f"`auto`, {run['steps']:,} steps in {run['seconds'] / 60:.0f} minutes"] = run
        for policy, own in scores.items():
            yield name, policy, *(f"{own[game]:,.1f}" for game in games)


def pair_speed():
    *singles, both = group("atari", "bare")
    share = both["steps_per_second"] / fmean(run["steps_per_second"] for run in singles)
    alone = each(singles, "steps_per_second")
    yield "Work", "Measured"
    yield (
        "Steps per second, with no learner",
        f"{both['steps_per_second']:,.0f}, which is {share:.0%} of the games' own ({alone})",
    )
    yield "Replay bytes per transition", f"{both['bytes_per_transition']:,.0f}"
