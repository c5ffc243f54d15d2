"""A run's environments: described once, checked, and then handed to the runner."""

import contextlib
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from qcade import cluster, devices, machine
from qcade.config.settings import Settings
from qcade.envs import checks
from qcade.envs.describe import first_copy
from qcade.envs.plan import Plan
from qcade.envs.runner import Runner
from qcade.envs.source import Env, Source
from qcade.envs.terms import check_fits
from qcade.errors import RunError, UsageError, notes
from qcade.runs.folder import find_weights
from qcade.runs.model import Model
from qcade.spec import Spec
from qcade.training import resolution
from qcade.training.request import Request

ISOLATED_ENVS = 4  # by default, since each costs a process, and as many again in evaluation


class Environments:
    def __init__(self, request: Request, stack: contextlib.ExitStack) -> None:
        if request.source is None:
            raise UsageError("No environment was given. Name one, as in: qcade train CartPole-v1")
        self.request, self.stack = request, stack
        self.source = replace(request.source, ray=request.ray)
        self.first: Env | None = None  # built to be described, and then the first slot's
        self.game: Any = None
        self.findings = checks.Findings()
        if request.ray:
            stack.enter_context(cluster.connect(request.ray))
        stack.callback(self.close_first)

    def close_first(self) -> None:
        first, self.first = self.first, None
        if first is not None and not self.source.is_instance:
            first.close()

    def describe(self, source: Source) -> Spec:
        self.close_first()
        self.first, spec = first_copy(source)
        self.game = self.first and self.first.unwrapped
        if table := getattr(self.game, "joystick_table", None):
            notes.info(table())
        return spec

    def new_settings(self, thorough: bool = False) -> tuple[Settings, Spec]:
        """With `thorough`, even the environments that qcade knows are examined."""
        given = dict(self.request.given)
        device = devices.choose_device(given.get("device", "auto"))
        source = resolution.first_source(given, self.source, device)
        spec = self.describe(source)
        if "env_reading" not in given and _needs_first_reading(given.get("init_from"), spec):
            given["env_reading"] = 1
            source = resolution.first_source(given, self.source, device)
            spec = self.describe(source)
        checks.warn_of_reading(self.first, spec)
        asked = Settings(**given)
        wanted = thorough or (source.reading > 1 and not source.follows_its_seed)
        plan = Plan(source, spec, (), asked.env_timeout_seconds, asked.restore_steps)
        if wanted and asked.eval_episodes and checks.can_examine(source, spec):
            self.findings = checks.examine(plan, self.first, in_worker=bool(asked.workers))
        given = self._act_on_findings(given, spec)
        if (other := self.request.eval_source) and source.reading > 1:
            origin = given.get("env_origin") or self.source.origin()
            if not other.takes_keywords_of(replace(asked, env_origin=origin), spec):
                given["env_origin"] = origin | {"eval_env": other.name.text}
        cores = machine.usable_cores()
        timer = partial(checks.seconds_per_step, plan, self.first) if self.first else None
        return resolution.new_settings(
            given, self.source, lambda _: spec, device, cores, time_step=timer
        )

    def _act_on_findings(self, given: dict[str, Any], spec: Spec) -> dict[str, Any]:
        findings = self.findings
        for warning in findings.warnings:
            notes.warning(warning)
        if findings.carries_state and "eval_num_envs" not in given:
            notes.info("Evaluation plays its episodes one after another, on one copy.")
            given["eval_num_envs"] = 1
        if findings.interferes:
            if given.get("workers") == 0 or given.get("isolate_envs") is False:
                raise UsageError(
                    f"{findings.interferes}. Add --isolate-envs, which gives each copy a process, "
                    "or train one alone with --num-envs 1 --eval-episodes 0."
                )
            notes.warning(f"{findings.interferes}, so each copy gets a process of its own.")
            given = {"num_envs": ISOLATED_ENVS, **given, "isolate_envs": True}
        if not (findings.one_object or self.source.is_instance):
            return given
        what = "An instance is"
        if findings.one_object:
            what = "The factory returns the same object every time, which is"
            given["workers"] = 0
        if not spec.vector_size and given.setdefault("num_envs", 1) != 1:
            raise UsageError(
                f"{what} one environment. For num_envs, pass its class, or a function that builds "
                "a new one."
            )
        if findings.one_object:
            notes.warning(
                f"{what} one environment, so the run has no other. Build a new one in it."
            )
        free = self.request.eval_source or given.get("offline")
        return given if free else given | {"eval_episodes": 0}

    def plan(self, settings: Settings, spec: Spec) -> Plan:
        source = self.source.configured(settings)
        timeout = settings.env_timeout_seconds
        return Plan(source, spec, settings.log_info, timeout, settings.restore_steps)

    def runner(self, plan: Plan, count: int, workers: int | None) -> Runner:
        first, self.first = self.first, None
        runner = Runner(plan, count, workers, first, training=True)
        self.stack.callback(runner.close)
        if not plan.source.follows_its_seed:  # what cannot be built is refused before the start
            runner.pool.wait_until_built()
            if variable := runner.pool.changed_variable():
                notes.warning(
                    f"The workers import your code afresh, so they do not see the value that "
                    f"{variable} has here. Pass it in env_args, or use --workers 0."
                )
        return runner

    def for_evaluation(self, settings: Settings, spec: Spec) -> Source | None:
        """Call this once training's copies exist. A mistake must not wait for the evaluation."""
        other = self.request.eval_source
        if not settings.eval_episodes:
            return None
        if settings.offline:  # nothing trains on it, so even an instance is free
            self.game = None
        elif other is None and self.source.is_instance:
            raise UsageError(
                "This run evaluates, and an instance is busy training. Give eval_env=."
            )
        if other is None:
            source = self.source.configured(settings, evaluation=True)
        else:
            source = replace(other, ray=None if other.is_instance else self.source.ray)
            source = source.in_place_of(settings, spec, evaluation=True)
            if settings.env_reading > 1:
                source = source.with_args(settings.eval_env_args)
        scarce = not source.follows_its_seed and not (settings.workers and not source.isolated)
        if other or settings.eval_env_args or (scarce and settings.env_reading > 1):
            self._try_evaluation_copy(source, settings, spec)
        return source

    def _try_evaluation_copy(self, source: Source, settings: Settings, spec: Spec) -> None:
        try:
            env, its_spec = first_copy(source, settings.num_envs)
        except RunError as error:
            if self.request.eval_source or settings.eval_env_args:
                raise
            raise UsageError(
                f"Evaluation needs one more copy of {source.label}, which cannot be built beside "
                f"training's. Lower --num-envs, or add --eval-episodes 0.\n{error}"
            ) from None
        if env is not None and env.unwrapped is self.game:
            raise UsageError(
                "Evaluation would play on the very environment that is training, and disturb it. "
                "Give it another one, or set eval_episodes to 0."
            )
        if env is not None and not source.is_instance:
            env.close()
        check_fits(spec, its_spec, "its evaluation environment")


def _needs_first_reading(init_from: str | None, spec: Spec) -> bool:
    """Whether those weights took a table or a stack for something that it no longer is."""
    if not init_from:
        return False
    model = Model.read(find_weights(Path(init_from)))
    ours, theirs = ([(x.kind, x.channels_first) for x in y.fields] for y in (spec, model.spec))
    return model.settings.env_reading == 1 and ours != theirs
