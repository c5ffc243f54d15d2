"""The public functions."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from qcade.agent import Agent, load_agent
from qcade.config.values import PathLike, read_settings
from qcade.envs.source import Env, Source
from qcade.envs.terms import Terms, episode_count
from qcade.episodes import baseline_evaluator
from qcade.errors import UsageError
from qcade.monitors import Monitor, MonitorOptions, Monitors
from qcade.planning import matches
from qcade.runs.folder import Folder
from qcade.runs.logs import Row, read_rows
from qcade.runs.model import Model
from qcade.scores import Evaluation
from qcade.training.display import ProgressDisplay
from qcade.training.loop import Trainer
from qcade.training.prepare import Finished, prepare
from qcade.training.request import Request, gather
from qcade.training.signals import StopSignals

OnMetrics = Callable[[Row], object]


@dataclass(frozen=True)
class Run:
    """A run that has stopped, and where it is saved."""

    path: Path
    steps: int
    updates: int
    seconds: float
    train_seconds: float  # without start-up, evaluation and saving
    score: float | None  # the last evaluation's mean, or else that of recent training episodes
    stopped_by: str  # steps, episodes, minutes, score, callback or signal
    resumed_from: int  # a step, or 0
    metrics: list[Row] = field(repr=False)  # the rows of metrics.jsonl
    _make_agent: Callable[[], Agent] = field(repr=False)

    @cached_property
    def agent(self) -> Agent:
        """With the latest weights, on the CPU."""
        return self._make_agent()


def _follow(
    trainer: Trainer, on_metrics: OnMetrics | None, progress: bool, attached: list[Monitor]
) -> None:
    with contextlib.ExitStack() as stack:
        display = (
            stack.enter_context(contextlib.closing(ProgressDisplay(trainer))) if progress else None
        )
        for row in stack.enter_context(contextlib.closing(trainer.run())):
            if display:
                display.show(row)
            for monitor in attached:
                monitor(row)
            answer = on_metrics(row) if row and on_metrics else None
            if isinstance(answer, bool | np.bool_) and not answer:
                trainer.stop_request = "callback"


def run_training(
    request: Request,
    signals: StopSignals,
    on_metrics: OnMetrics | None = None,
    progress: bool = False,
    viewing: MonitorOptions | None = None,
) -> Run:
    """Trains or resumes. After a signal it returns, saved, and `signals` says which it was."""
    if viewing and viewing.address and request.given.get("offline"):
        raise UsageError("An offline run plays no game to show. Use qcade watch RUN beside it.")
    with contextlib.ExitStack() as stack:
        monitors = Monitors(viewing or MonitorOptions(), stack)
        prepared = stack.enter_context(prepare(request, signals, matches.training_match))
        attached = monitors.attach(prepared, stack)
        if isinstance(prepared, Finished):
            outcome, resumed_from = prepared.outcome, prepared.outcome.steps
        else:
            _follow(prepared, on_metrics, progress, attached)
            assert prepared.outcome is not None
            outcome, resumed_from = prepared.outcome, prepared.resumed_from
        # Read while the folder is still ours, so that a later run there cannot change this one.
        folder = prepared.folder
        model, metrics = Model.read(folder.model), read_rows(folder.metrics)
    torso = request.given.get("torso")
    return Run(
        folder.path,
        outcome.steps,
        outcome.updates,
        outcome.seconds,
        outcome.train_seconds,
        outcome.score,
        outcome.stopped_by,
        resumed_from,
        metrics,
        lambda: Agent(
            model.network(request.trust, torso).place("cpu"), request.source, request.trust
        ),
    )


def _run_and_reraise(
    request: Request, on_metrics: OnMetrics | None, progress: bool, viewing: MonitorOptions
) -> Run:
    signals = StopSignals()
    run = run_training(request, signals, on_metrics, progress, viewing)
    signals.reraise()
    return run


def train(
    env: Any = None,
    *,
    config: PathLike | None = None,
    out: PathLike | None = None,
    overwrite: bool | None = None,
    resume: bool | None = None,
    trust: bool = False,
    eval_env: Any = None,
    on_metrics: OnMetrics | None = None,
    progress: bool = False,
    watch: bool = False,
    host: str | None = None,
    port: int | None = None,
    browser: bool = True,
    tensorboard: bool = False,
    ray: str | None = None,
    **settings: Any,
) -> Run:
    """Train on a name, class, factory or instance. Every setting is a keyword.

    `config` is a TOML file of settings, and `out` the run's folder. If that holds a run, give
    `overwrite` or `resume`. `trust` lets someone else's file name code to import.

    `on_metrics` gets each row of metrics, and stops the run by returning False. `watch` serves
    the live page at `host` and `port`, and `tensorboard` logs there too. `ray` is the address of
    a cluster on which the environments run.
    """
    request = gather(env, settings, config, eval_env, out, overwrite, resume, trust, ray)
    viewing = MonitorOptions.read(watch, host, port, browser, tensorboard)
    return _run_and_reraise(request, on_metrics, progress, viewing)


def resume_request(
    run: PathLike,
    env: Any,
    settings: dict[str, Any],
    eval_env: Any = None,
    trust: bool = False,
    ray: str | None = None,
) -> Request:
    path = Path(run).expanduser()
    if path.is_file():
        raise UsageError(
            f"{path} is one file. Resume takes a run's folder; weights go to --init-from."
        )
    Folder(path).read_settings()
    return gather(env, settings, eval_env=eval_env, out=path, resume=True, trust=trust, ray=ray)


def resume(
    run: PathLike,
    *,
    env: Any = None,
    trust: bool = False,
    eval_env: Any = None,
    on_metrics: OnMetrics | None = None,
    progress: bool = False,
    watch: bool = False,
    host: str | None = None,
    port: int | None = None,
    browser: bool = True,
    tensorboard: bool = False,
    ray: str | None = None,
    **settings: Any,
) -> Run:
    """Carry on from a run's checkpoint. A budget such as `steps` is the new total.

    `env` gives a Python object again, or says where your file now is.
    """
    request = resume_request(run, env, settings, eval_env, trust, ray)
    viewing = MonitorOptions.read(watch, host, port, browser, tensorboard)
    return _run_and_reraise(request, on_metrics, progress, viewing)


load = load_agent


def make(env: Any, /, **env_args: Any) -> Env:
    """One Gymnasium environment, from any name that `train` takes."""
    own: dict[str, Any] = {
        key: env_args.pop(key)
        for key in ("max_episode_steps", "flicker", "hide")
        if key in env_args
    }
    return replace(Source.chosen(env), raw_args=env_args, **read_settings(own)).make()


def evaluate(
    agent: Agent | PathLike,
    episodes: int | None = None,
    seed: int = 0,
    *,
    env: Any = None,
    env_args: dict[str, Any] | None = None,
    epsilon: float | None = None,
    max_steps: int | None = None,
    threads: int = 1,
    opponent: Agent | PathLike | None = None,
    playouts: int | None = None,
    opening_moves: int | None = None,
) -> Evaluation:
    """Play whole episodes with an agent, a run, or on `env` "random" or "constant:ACTION".

    In a game for two it plays `opponent`: "random", "plan:N", a run or an agent. With `playouts`,
    the agent guides a search.
    """
    terms, count = Terms.read(seed, epsilon, max_steps, env_args), episode_count(episodes)
    terms = matches.read_match_terms(terms, opponent, playouts, opening_moves)
    threads = read_settings({"threads": threads}).get("threads", 1)
    if isinstance(agent, str) and agent.lower().partition(":")[0] in ("random", "constant"):
        if env is None or epsilon is not None:
            raise UsageError(f"The {agent} policy needs an environment, and takes no epsilon.")
        evaluator = baseline_evaluator(Source.chosen(env), terms, count)
        return matches.score_baseline(agent, evaluator, evaluator.runner.plan.source, terms)
    agent = agent if isinstance(agent, Agent) else load(agent)
    source = agent._source(env, terms.env_args, evaluation=True)
    return matches.score_agent(agent._network, source, count, terms, threads, trust=agent._trust)
