"""The files that planning can leave: records, a video and a plot."""

import contextlib
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from qcade.envs.source import Env
from qcade.envs.writer import blame_environment
from qcade.errors import UsageError, import_extra, notes
from qcade.planning.episodes import Game, Played
from qcade.planning.jobs import Job, opened
from qcade.runs.files import output_kind, replacing, strict_json
from qcade.scores import Evaluation

_SUFFIXES = {"records": (".jsonl",), "video": (".mp4", ".gif"), "plot": (".png", ".svg", ".pdf")}
FPS = 15


def _checked(kind: str, given: Any, overwrite: bool) -> Path | None:
    if given is None:
        return None
    if not isinstance(given, str | os.PathLike):
        raise UsageError(f"{kind} must be a file's path, not {given!r}.")
    path = Path(given).expanduser()
    output_kind(path, *_SUFFIXES[kind])
    if os.path.lexists(path) and not overwrite:
        raise UsageError(f"{path} exists. Choose another name, or pass --overwrite.")
    return path


@dataclass(frozen=True)
class Outputs:
    records: Path | None
    video: Path | None
    plot: Path | None

    @classmethod
    def checked(cls, records: Any, video: Any, plot: Any, overwrite: bool) -> "Outputs":
        """Whatever can be refused is refused here, before any episode is played."""
        outputs = cls(
            _checked("records", records, overwrite),
            _checked("video", video, overwrite),
            _checked("plot", plot, overwrite),
        )
        if outputs.video:
            from qcade.video.video import check_video

            check_video(outputs.video)
        if outputs.plot:
            import_extra("matplotlib.figure", "report")
        return outputs


def save_records(path: Path, job: Job, episodes: list[Played]) -> None:
    lines = [
        strict_json(
            {
                "playouts": played.playouts,
                "episode": played.episode.number,
                "seed": job.seed_for("episode", played.episode.number),
                "return": sum(played.episode.returns),
                "length": played.episode.length,
                **({"seat": played.episode.number % 2} if job.opponent else {}),
                "capped": played.episode.capped,
                "cpu_seconds": round(played.cpu_seconds, 3),
                "actions": [np.asarray(job.spec.actions.value(a)).tolist() for a in played.actions],
            }
        )
        for played in episodes
    ]
    with replacing(path) as partial:
        partial.write_bytes("".join(line + "\n" for line in lines).encode())


def _frame(env: Env) -> Any:
    drawn = env.render() if env.render_mode in ("rgb_array", "ansi") else None
    if drawn is None:
        raise UsageError(
            "The environment draws nothing, so there can be no video. Give it a render_mode of "
            "rgb_array or ansi, or leave out --video."
        )
    return drawn if isinstance(drawn, str) else np.array(drawn)


def check_it_draws(job: Job) -> None:
    with blame_environment("while drawing"), opened(job.source, render=True) as env:
        env.reset(seed=0)
        _frame(env)


def _replayed(game: Game, played: Played) -> Iterator[Any]:
    total = 0.0
    with blame_environment("while drawing"):
        yield _frame(game.env)
        for action in played.actions:
            total += game.step(action).sum()
            yield _frame(game.env)
            if game.row["last"][0]:
                break
    if not math.isclose(total, sum(played.episode.returns), rel_tol=1e-6, abs_tol=1e-6):
        notes.warning("The video differs from the episode: this game does not repeat from a seed.")


def save_video(path: Path, job: Job, played: Played) -> None:
    """Replays the episode's actions, so that no copy ever has to carry a window or a picture."""
    from qcade.video.video import write_video

    number = played.episode.number
    with contextlib.ExitStack() as cleanup:
        with blame_environment("while drawing"):
            game = Game(job, number, job.seed_for("episode", number), cleanup, render=True)
        write_video(path, _replayed(game, played), game.env.metadata.get("render_fps") or FPS)


def save_plot(path: Path, title: str, results: dict[int, Evaluation]) -> None:
    figure = import_extra("matplotlib.figure", "report").Figure((6, 4), layout="constrained")
    axes, budgets = figure.subplots(), list(results)
    for playouts, result in results.items():
        axes.plot([playouts] * result.episodes, result.returns, ".", color="0.6", alpha=0.5)
    margins = [result.ci95[1] - result.mean for result in results.values()]
    means = [result.mean for result in results.values()]
    axes.errorbar(budgets, means, np.nan_to_num(margins), marker="o", capsize=4, zorder=3)
    axes.set(xscale="log", xlabel="Playouts per move", ylabel="Return (mean and 95% interval)")
    axes.set_title(title, parse_math=False)
    axes.set_xticks(budgets, [f"{playouts:,}" for playouts in budgets])
    axes.minorticks_off()
    with replacing(path) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower(), dpi=150)
