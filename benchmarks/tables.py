"""Writes the saved figures into the docs, between their markers."""

import re
from statistics import fmean, median

from benchmarks import atari_tables, record
from benchmarks.figures import each, figures, group, middle, solved
from benchmarks.tasks import LANDER, RACES
from benchmarks.untuned import TASKS

PEERS = {"Stable-Baselines3": "stable_baselines", "Tianshou": "tianshou"}


def machine():
    yield "CPU", "Cores", "GPU", "Python", "PyTorch", "Gymnasium", "ale-py"
    for name, found in record.machines().items():
        versions = (found[package] for package in ("python", "torch", "gymnasium", "ale-py"))
        yield name.partition(" with ")[0], found["cores"], found["gpu"] or "none", *versions


def _peers_pong_speed(name):
    return max(run["steps_per_second"] for run in group(name, "Pong"))


def race_results():
    found = _runs_by_entrant("races")
    return {env: found[env] for env in RACES if env in found}


def _spread(runs, key):
    """The median and the range. A run that was stopped would have taken longer, and so might
    move every figure above its own."""
    times = sorted((run[key], not run["solved"]) for run in runs)
    places = (0, times[0][0]), (len(runs) // 2, middle(runs, key)), (len(runs) - 1, times[-1][0])
    low, mid, high = (
        f"{'over ' * any(stopped for _, stopped in times[: at + 1])}{seconds:.1f}"
        for at, seconds in places
    )
    return f"{mid} ({low} to {high})" if len(runs) > 1 else mid


def _last_score(runs):
    scored = [run for run in runs if "score" in run]
    return f"{middle(scored, 'score'):.0f}" if scored else "none"


def races():
    times = "Training (s)", "Evaluation (s)", "Whole command (s)"
    yield "Work", "Who", "Solved", "Last score", "Steps", *times
    for env, entrants in race_results().items():
        for place, (who, runs) in enumerate(entrants.items()):
            yield (
                "" if place else f"{env} to {RACES[env].goal}", who, solved(runs),
                _last_score(runs), f"{middle(runs, 'steps'):,.0f}",
                _spread(runs, "train_seconds"),
                f"{middle(runs, 'eval_seconds'):.1f}", _spread(runs, "command_seconds"),
            )  # fmt: skip


def lander():
    yield "Seed", "Solved", "Steps", "Whole command (s)", "Evaluation's share of it"
    for seed, run in figures("lander").items():
        whole, reached = run["command_seconds"], "yes" if run["solved"] else "no"
        share = run["eval_seconds"] / whole
        yield seed, reached, f"{run['steps']:,}", f"{whole:.1f}", f"{share:.0%}"


def equal_speeds():
    ours = {
        f"qcade, {key.partition('/')[2]}": run["steps_per_second"]
        for key, run in figures("atari").items()
        if key.startswith("equal settings/")
    }
    return ours | {who: _peers_pong_speed(name) for who, name in PEERS.items()}


def equal_settings():
    speeds = equal_speeds()
    yield "Who", "Pong steps per second", "Against the best peer"
    for who, speed in speeds.items():
        yield who, f"{speed:.0f}", f"{speed / max(map(speeds.get, PEERS)):.2f}"


def laptop():
    found = figures("laptop")
    start, busy = found["start-up"], found["busy"]
    yield "Work", "Measured"
    yield (
        "From a new process to the first step",
        (f"{start['qcade']:.2f} s, where `import torch` takes {start['torch']:.2f} s"),
    )
    yield (
        "`Pong --algo dqn`, with other programs on every core",
        (
            f"{busy['default'] / busy['one thread']:.2f} times as long as with `--threads 1`, and "
            f"{'the same weights as' if busy['same_weights'] else 'other weights than'} when quiet"
        ),
    )


def replay_bytes():
    yield "Who", "Replay bytes per 84 by 84 transition"
    yield "qcade", f"{figures('atari')['bare/Phoenix']['bytes_per_transition']:,.0f}"
    for who, name in PEERS.items():
        yield who, f"{group(name, 'Pong')[0]['bytes_per_transition']:,.0f}"


def _selfplay_cells(test, results):
    if "lost" in results[0]:
        return f"lines lost, of {each(results, 'lines')}", each(results, "lost")
    return re.sub("^0 playouts", "no search", test), each(results, "score", ".3f")


def selfplay():
    found = {}
    for key, figure in figures("selfplay").items():
        found.setdefault(key.partition("-seed-")[0], []).append(figure)
    yield "Game", "Minutes", "Steps", "Test", "Each seed"
    for name, runs in found.items():
        about = name, f"{runs[0]['minutes']:.2g}", f"{middle(runs, 'steps'):,.0f}"
        for test in (key for key, value in runs[0].items() if isinstance(value, dict)):
            yield *about, *_selfplay_cells(test, [run[test] for run in runs])
            about = "", "", ""


def cluster():
    found = figures("cluster")["sleeper"]
    yield "Steps per second, 1 worker", "32 workers", "Speed-up"
    speeds = (f"{found[f'steps_per_second_{count}']:,.0f}" for count in (1, 32))
    yield *speeds, f"{found['speed_up']:.1f}"


def _runs_by_entrant(name):
    found = {}
    for key, figure in figures(name).items():
        task, entrant, *_ = key.split("/")
        found.setdefault(task, {}).setdefault(entrant, []).append(figure)
    return found


def _score(run, minutes):
    """A star marks a run that was given longer, on a slow machine."""
    star = "\\*" if run.get("minutes", minutes) > minutes else ""
    return f"{float(format(run['test'], '.4g')):g}{star}"


def untuned():
    found = _runs_by_entrant("untuned")
    yield "Task", "Minutes", "Steps", "qcade, each seed", "Others"
    for name, task in TASKS.items():
        if ours := found.get(name, {}).get("qcade"):
            scores = {
                who: ", ".join(_score(run, task.minutes) for run in runs)
                for who, runs in found[name].items()
            }
            others = "; ".join(f"{who} {x}" for who, x in scores.items() if who != "qcade")
            steps = f"{middle(ours, 'steps'):,.0f}"
            yield name, task.minutes, steps, scores["qcade"], others or "not measured"


def demos():
    yield "Work", "Who", "On fresh episodes", "Steps", "Training (s)"
    labels = {"data": "the data", "with": "qcade", "without": "qcade, without the data"}
    for name, entrants in _runs_by_entrant("demos").items():
        for place, (who, runs) in enumerate(entrants.items()):
            cost = (each(runs, key) if key in runs[0] else "" for key in ("steps", "train_seconds"))
            yield "" if place else name, labels.get(who, who), each(runs, "test", ".3g"), *cost


def fast_paths():
    yield "Shortcut and work", "With it (ms)", "Without (ms)", "Updates per second"
    for name, found in figures("fast_paths").items():
        quick, plain = found["quick_ms"], found["plain_ms"]
        yield name, f"{quick:.2f}", f"{plain:.2f}", f"{plain / quick - 1:+.0%}"


def scaling():
    yield "Work", "Steps per second", "Change", "Memory, from when the replay is full"
    for work, name in (
        ("CartPole for 50,000 and 500,000 steps", "CartPole"),
        ("Pong with a replay of 100,000 and 1,000,000", "Pong"),
    ):
        small, large = runs = group("scaling", name)
        change = large["steps_per_second"] / small["steps_per_second"] - 1
        held = " to ".join(f"{count / 1e6:,.0f}" for count in large["bytes"])
        yield work, each(runs, "steps_per_second"), f"{change:+.0%}", f"{held} MB"


def sweeps():
    found, study = figures("sweeps"), figures("study")["study"]
    alone, swept, overhead = found["independent"], found["swept"], found["overhead"]
    whole, training = (alone[key] / swept[key] for key in ("seconds", "train_seconds"))
    yield "Work", "Measured"
    yield "The LunarLander study, 81 runs", f"{study['seconds'] / 60:.0f} minutes"
    yield (
        "Two workers' throughput, beside two independent runs",
        f"{whole:.0%} for the whole command, {training:.0%} while training",
    )
    yield (
        "A trial's overhead",
        f"{overhead['each']:.2f} s, and {overhead['once']:.1f} s to start the sweep",
    )


def study():
    trials = [trial for trial in figures("study")["study"]["trials"] if trial["status"] == "done"]
    yield "Setting", "Value", "Mean test score", "Best", "Stopped at 200"
    for name in trials[0]["varied"]:
        for place, value in enumerate(dict.fromkeys(str(x["varied"][name]) for x in trials)):
            own = [trial for trial in trials if str(trial["varied"][name]) == value]
            scores = [trial["score"] for trial in own]
            reached = f"{sum(trial['stopped_by'] == 'score' for trial in own)} of {len(own)}"
            yield (
                f"`{name}`" * (not place),
                value,
                f"{fmean(scores):.0f}",
                f"{max(scores):.0f}",
                reached,
            )


def replay():
    found = figures("replay")
    saving, drawing = found["checkpoints"], found["priorities"]
    small, large = drawing["100000"], drawing["1000000"]
    yield "Work", "Measured"
    yield (
        "Checkpoints with a million frames",
        f"{fmean(saving['seconds']):.1f} s every three minutes: {saving['share']:.1%} of the run",
    )
    yield (
        "The folder after each",
        ", ".join(f"{size / 1e9:.2f}" for size in saving["bytes"]) + " GB",
    )
    yield "Resuming it", f"{saving['resume_seconds']:.1f} s"
    yield (
        "Drawing and updating 256 priorities of a million",
        (
            f"{large:.2f} ms: {large / drawing['update 256']:.1%} of a Nature update at batch 256, "
            f"{large / drawing['update 32']:.1%} at 32"
        ),
    )
    yield "The same, against 100,000 rows", f"{large / small:.2f} times"
    shares = ", ".join(f"`{algo}` {share:.1%}" for algo, share in found["recurrent state"].items())
    yield "Stored LSTM state, added to a pixel replay", shares


def presets():
    yield "Preset", "Solved", "Steps", "CPU seconds"
    for algo, run in figures("presets").items():
        yield f"`{algo}`", solved([run]), f"{run['steps']:,}", f"{run['processor_seconds']:.0f}"


def variants():
    yield "Work", "Who", "Solved", "Steps, each seed", "Steps per second"
    for work, who, runs, timed in (
        ("LunarLander to 200", "Stable-Baselines3", group("stable_baselines", LANDER.env), False),
        ("", "`efficient`", list(figures("efficient").values()), False),
        (
            "CartPole to 475",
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
    yield "Task", "Solved", "Steps, each seed", "On fresh episodes", "CPU seconds"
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
    run = found["auto"]
    agent = f"`auto`, {run['steps']:,} steps in {run['seconds'] / 60:.0f} minutes"
    yield "Policy", "Mean distance", "Flag"
    for label, key in (
        ("random", "random"),
        (f"the best constant action ({best[-1]})", best),
        (agent, "auto"),
    ):
        yield label, f"{found[key]['distance']:,.0f}", f"{found[key]['flag']:.0%}"


def _render(match):
    try:
        header, *rows = (globals() | vars(atari_tables))[match[1]]()
    except (LookupError, ValueError, TypeError) as error:  # usually some figures are missing
        print(f"The table {match[1]} is left empty: {error!r}")
        rows = []
    lines = [header, ["---"] * len(header), *rows] if rows else []
    table = "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
    return f"<!-- {match[1]} -->\n{table or 'Not measured.'}\n<!-- end -->"


def main():
    for page in (record.DOCS / f"{name}.md" for name in ("performance", "sweeps", "two-players")):
        marked = re.compile(r"<!-- (\w+) -->.*?<!-- end -->", re.DOTALL)
        page.write_text(marked.sub(_render, page.read_text()))
