"""Writes the saved figures into docs/performance.md, between its markers."""

import re
from pathlib import Path
from statistics import fmean, median

from benchmarks import record
from benchmarks.tasks import CARTPOLE, LANDER

PAGE = Path(__file__).parents[1] / "docs/performance.md"


def figures(name):
    return record.load(name)["figures"]


def group(name, prefix):
    return [figure for key, figure in figures(name).items() if key.startswith(prefix + "/")]


def middle(runs, key):
    return median(run[key] for run in runs)


def each(runs, key, form=",.0f"):
    return ", ".join(format(run[key], form) for run in runs)


def solved(runs):
    return f"{sum(run['solved'] for run in runs)} of {len(runs)}"


def machine():
    yield "Processor", "Cores", "GPU", "Python", "PyTorch", "Gymnasium", "ale-py"
    known = [record.load(path.stem)["machine"] for path in sorted(record.RESULTS.glob("*.json"))]
    for found in {tuple(about.values()): about for about in known}.values():
        versions = (found[name] for name in ("python", "torch", "gymnasium", "ale-py"))
        yield (
            f"{found['processor']} ({found['instructions']})",
            found["cores"],
            found["gpu"] or "none",
            *versions,
        )


def races():
    yield "Work", "Who", "Solved", "Steps", "Training, each seed (s)", "Median", "Whole command"
    for race in (CARTPOLE, LANDER):
        peer, ours = group("stable_baselines", race.env), group("races", race.env)
        ratio = middle(peer, "train_seconds") / middle(ours, "train_seconds")
        for who, runs, note, whole in (
            ("Stable-Baselines3", peer, "", ""),
            (
                "qcade",
                ours,
                f" (**{ratio:.0f} times less**)",
                f"{middle(ours, 'command_seconds'):.1f} s",
            ),
        ):
            yield (
                f"{race.env} to {race.goal}",
                who,
                solved(runs),
                f"{middle(runs, 'steps'):,.0f}",
                each(runs, "train_seconds", ".1f"),
                f"{middle(runs, 'train_seconds'):.1f} s{note}",
                whole,
            )


def atari():
    found, peer = figures("atari"), group("stable_baselines", "Pong")
    best, ours = (
        max(run["steps_per_second"] for run in peer),
        found["equal settings"]["steps_per_second"],
    )
    pong, breakout = found["Pong"], found["Breakout"]
    yield "Work", "Target", "Measured"
    yield (
        "Pong steps per second at equal settings",
        "2 times the peer",
        f"{ours:.0f} beside {best:.0f}: {ours / best:.2f} times",
    )
    held = found["bare/Phoenix"]["bytes_per_transition"]
    yield (
        "Replay bytes per 84 by 84 transition",
        "7,200",
        f"{held:,.0f} beside {peer[0]['bytes_per_transition']:,.0f}",
    )
    yield (
        "`qcade train Pong --stop-at 18`",
        "12 minutes",
        (
            f"{pong['command_seconds'] / 60:.1f} minutes, {pong['steps']:,} steps; "
            f"{pong['score']:.1f}, and {pong['test']:.1f} on 10 fresh games"
        ),
    )
    yield (
        "Breakout after 250,000 steps",
        "12",
        (
            f"{breakout['score']:.1f} in the last 100 training games, "
            f"{breakout['test']:.1f} on 30 fresh ones"
        ),
    )
    yield "Pong to +18 with a GPU and 16 cores", "60 s of training", "not measured"
    yield "`qcade --help`", "0.3 s", f"{figures('races')['help']['seconds']:.2f} s"


def replay():
    found = figures("replay")
    saving, drawing = found["checkpoints"], found["priorities"]
    small, large = drawing["100000"], drawing["1000000"]
    yield "Work", "Target", "Measured"
    yield (
        "Checkpoints with a million frames",
        "under 3% of the run",
        (f"{fmean(saving['seconds']):.1f} s every three minutes: {saving['share']:.1%}"),
    )
    yield (
        "The folder after each",
        "stops growing",
        ", ".join(f"{size / 1e9:.2f}" for size in saving["bytes"]) + " GB",
    )
    yield "Resuming it", "under a minute", f"{saving['resume_seconds']:.1f} s"
    yield (
        "Drawing and updating 256 priorities of a million",
        "under 10% of a Nature update",
        (
            f"{large:.2f} ms: {large / drawing['update 256']:.1%} of one at batch 256, "
            f"{large / drawing['update 32']:.1%} at 32"
        ),
    )
    yield "The same, against 100,000 rows", "under 2 times", f"{large / small:.2f} times"
    shares = ", ".join(f"`{algo}` {share:.1%}" for algo, share in found["recurrent state"].items())
    yield "Stored LSTM state, added to a pixel replay", "under 5%", shares


def classics():
    yield "Task", "Solved", "Steps", "Score on 100 episodes", "On 200 fresh ones"
    for env, run in figures("classics").items():
        yield env, solved([run]), f"{run['steps']:,}", f"{run['score']:.2f}", f"{run['test']:.2f}"


def presets():
    yield "Preset", "Solved", "Steps", "Processor seconds"
    for algo, run in figures("presets").items():
        yield f"`{algo}`", solved([run]), f"{run['steps']:,}", f"{run['processor_seconds']:.0f}"


def variants():
    yield "Work", "Who", "Solved", "Steps, each seed", "Steps per second"
    for work, who, runs, timed in (
        ("LunarLander to 200", "Stable-Baselines3", group("stable_baselines", LANDER.env), False),
        ("", "`efficient`", list(figures("efficient").values()), False),
        (
            "CartPole to 475, equal settings",
            "sb3-contrib's QR-DQN",
            group("stable_baselines", "qrdqn"),
            True,
        ),
        ("", "`qrdqn`", list(figures("quantiles").values()), True),
    ):
        speed = median(run["steps"] / run["train_seconds"] for run in runs)
        yield work, who, solved(runs), each(runs, "steps"), f"{speed:,.0f}" if timed else ""


def _names(name):
    return dict.fromkeys(key.rpartition("/")[0] for key in figures(name))


def minatar():
    yield "Preset", "Mean score", "Each seed", "Steps"
    for algo in _names("minatar"):
        runs = group("minatar", algo)
        yield (
            f"`{algo}`",
            f"{fmean(run['test'] for run in runs):.1f}",
            each(runs, "test", ".1f"),
            each(runs, "steps"),
        )


def memory():
    yield "Task", "Solved", "Steps, each seed", "On fresh episodes", "Processor seconds"
    for task in _names("memory"):
        runs = group("memory", task)
        reached = "" if "no memory" in task else solved(runs)
        yield (
            task,
            reached,
            each(runs, "steps"),
            each(runs, "test", ".2f"),
            each(runs, "processor_seconds"),
        )


def mario():
    found = figures("mario")
    best = max(
        (key for key in found if key.startswith("constant")), key=lambda key: found[key]["distance"]
    )
    run = found["lstm"]
    agent = f"`--memory lstm`, {run['steps']:,} steps in {run['seconds'] / 60:.0f} minutes"
    yield "Policy", "Mean distance", "Flag"
    for label, key in (
        ("random", "random"),
        (f"the best constant action ({best[-1]})", best),
        (agent, "lstm"),
    ):
        yield label, f"{found[key]['distance']:,.0f}", f"{found[key]['flag']:.0%}"


def pair():
    ((name, run),) = figures("pair").items()
    games = name.split("+")
    yield "Policy, 50 episodes", *games
    for policy, scores in (
        *figures("pair_baselines").items(),
        (f"`auto`, {run['steps']:,} steps", run),
    ):
        yield policy, *(f"{scores[game]:,.0f}" for game in games)


def pair_speed():
    *singles, both = group("atari", "bare")
    share = both["steps_per_second"] / fmean(run["steps_per_second"] for run in singles)
    yield "Work", "Target", "Measured"
    yield (
        "Steps per second, with no learner",
        "45% of one game's",
        (f"{both['steps_per_second']:.0f} beside {each(singles, 'steps_per_second')}: {share:.0%}"),
    )
    yield "Replay bytes per transition", "14,400", f"{both['bytes_per_transition']:,.0f}"


def _render(match):
    try:
        header, *rows = globals()[match[1]]()
    except (LookupError, ValueError):  # some of its figures are missing
        rows = []
    lines = [header, ["---"] * len(header), *rows] if rows else []
    table = "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
    return f"<!-- {match[1]} -->\n{table or 'Not measured.'}\n<!-- end -->"


def main():
    PAGE.write_text(
        re.sub(r"<!-- (\w+) -->.*?<!-- end -->", _render, PAGE.read_text(), flags=re.DOTALL)
    )
