"""Puts a run together, new or resumed, and takes it apart again."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

from qcade import devices, machine, user_code
from qcade.config.files import stored_form
from qcade.config.settings import EXTENSIONS, Settings
from qcade.envs.describe import build_and_describe
from qcade.envs.group import Plan
from qcade.envs.runner import Runner
from qcade.envs.source import Env, Source
from qcade.episodes import check_fits
from qcade.errors import UsageError, notes
from qcade.nets.network import QNetwork
from qcade.runs.checkpoint import Checkpoints, damaged
from qcade.runs.folder import RUNS, Folder
from qcade.spec import Spec
from qcade.training import resolution, resources, transfer
from qcade.training.experience import Experience
from qcade.training.loop import Outcome, Trainer
from qcade.training.recorder import Recorder
from qcade.training.request import Request
from qcade.training.signals import StopSignals


@dataclass(frozen=True)
class Finished:
    """What `prepare` gives in place of a Trainer when a resumed run has nothing left to do."""

    folder: Folder
    outcome: Outcome


@contextlib.contextmanager
def prepare(request: Request, signals: StopSignals) -> Iterator[Trainer | Finished]:
    """Everything that can be refused is refused before the folder is touched."""
    with contextlib.ExitStack() as stack:
        preparation = _Preparation(request, signals, stack)
        if request.resume and request.out and Folder(request.out).holds_run():
            yield preparation.resume(Folder(request.out))
        else:
            yield preparation.start()


def _given_for_source(request: Request) -> dict[str, Any]:
    given = dict(request.given)
    if request.source and request.source.is_instance:
        if given.setdefault("num_envs", 1) != 1:
            raise UsageError(
                "An instance is one environment. For num_envs, pass its class instead."
            )
        if request.eval_source is None:
            given["eval_episodes"] = 0
    return given


class _Preparation:
    def __init__(self, request: Request, signals: StopSignals, stack: contextlib.ExitStack) -> None:
        self.request, self.signals, self.stack = request, signals, stack
        self.started = time.perf_counter()
        self.first: Env | None = None
        machine.reuse_freed_memory()

    def start(self) -> Trainer:
        request = self.request
        if request.source is None:
            raise UsageError("No environment was given. Name one, as in: qcade train CartPole-v1")
        if request.out:
            Folder(request.out).check_free(request.overwrite)
        device = devices.choose_device(request.given.get("device", "auto"))
        settings, spec = resolution.new_settings(
            _given_for_source(request),
            request.source,
            self._describe,
            device,
            machine.usable_cores(),
        )
        network, loaded = self._network(spec, settings, fresh=True)
        place = request.out or RUNS / "new"
        self._check_disk(spec, settings, Folder(place))
        eval_source = self._eval_source(request.source, settings, spec)
        experience = self._experience(network, request.source, loaded)

        folder = Folder(request.out) if request.out else Folder.new(settings.env, settings.algo)
        self.stack.enter_context(folder.locked())
        folder.check_free(request.overwrite)  # again, now that no other process can interfere
        folder.write_settings(settings)
        checkpoints = Checkpoints(folder)
        checkpoints.begin()
        return self._trainer(experience, checkpoints, eval_source)

    def resume(self, folder: Folder) -> Trainer | Finished:
        request = self.request
        stored = folder.read_settings()
        self.stack.enter_context(folder.locked())
        checkpoints = Checkpoints(folder)
        manifest = checkpoints.read()
        settings = resolution.resumed_settings(stored, request.given, manifest)
        if manifest.finished and resolution.is_done(settings, manifest):
            return Finished(folder, Outcome(**manifest.finished))
        for name in {"env", *EXTENSIONS} - request.given.keys():
            user_code.require_trust(getattr(settings, name), request.trust)
        source = request.source or Source.of(settings.env)
        if (other := manifest.about.get("eval_env")) and request.eval_source is None:
            if other.startswith(user_code.UNSAVED):
                raise UsageError(
                    "This run evaluates on a Python object. Give it again, as eval_env=."
                )
            user_code.require_trust(other, request.trust)
            self.request = replace(request, eval_source=Source.of(other))
        spec = self._describe(source.configured(settings))
        resolution.check_resumable(settings, spec, manifest)
        self._check_disk(spec, settings, folder)
        eval_source = self._eval_source(source, settings, spec)
        network, loaded = self._network(spec, settings, fresh=manifest.state is None)
        experience = self._experience(network, source, loaded)
        if manifest.state is None:
            checkpoints.begin()
        else:
            _warn_of_changes(manifest.about, _about(settings, spec))
            try:
                experience.load_state_dict(checkpoints.load(experience.ring))
            except UsageError:
                raise
            except (LookupError, TypeError, ValueError, AssertionError) as error:
                raise damaged(checkpoints.path, f"it does not fit this run ({error!r})") from None
            if manifest.finished:
                experience.progress.best = manifest.finished["best"]
            if not manifest.rows:
                notes.warning(
                    "The checkpoint has no replay, so it refills before learning goes on."
                )
        folder.write_settings(settings)
        return self._trainer(experience, checkpoints, eval_source)

    def _describe(self, source: Source) -> Spec:
        self.first, spec = build_and_describe(source)
        if not source.is_instance:
            self.stack.callback(self._close_unused)
        if table := getattr(self.first.unwrapped, "joystick_table", None):
            notes.info(table())
        return spec

    def _close_unused(self) -> None:
        if self.first is not None:
            self.first.close()

    def _network(self, spec: Spec, settings: Settings, fresh: bool) -> tuple[QNetwork, set[str]]:
        self.stack.enter_context(
            devices.configured(settings.device, settings.threads, settings.deterministic)
        )
        network = QNetwork(spec, settings)
        loaded = transfer.load_initial_weights(network) if fresh else set()
        transfer.freeze(network)
        return network.place(settings.device, devices.uses_bfloat16(settings)), loaded

    def _check_disk(self, spec: Spec, settings: Settings, folder: Folder) -> None:
        used = sum(file.stat().st_size for file in folder.own_files())
        resources.check_disk(settings, resources.Needs(spec, settings), folder.path, used)

    def _eval_source(self, source: Source, settings: Settings, spec: Spec) -> Source | None:
        chosen = self.request.eval_source
        if not settings.eval_episodes:
            return None
        if chosen is None and source.is_instance:
            raise UsageError(
                "This run evaluates, and an instance is busy training. Give eval_env=."
            )
        if chosen is None:
            found = source.configured(settings, evaluation=True)
        else:
            found = chosen.in_place_of(settings, spec, evaluation=True)
        if (
            chosen or settings.eval_env_args
        ):  # a mistake here must not wait for the first evaluation
            env, its_spec = build_and_describe(found, settings.num_envs)
            if not found.is_instance:
                env.close()
            check_fits(spec, its_spec, "its evaluation environment")
        return found

    def _experience(self, network: QNetwork, source: Source, loaded: set[str]) -> Experience:
        settings, spec = network.settings, network.spec
        plan = Plan(
            source.configured(settings),
            spec,
            settings.log_info,
            settings.env_timeout_seconds,
            settings.restore_steps,
        )
        first, self.first = self.first, None
        runner = Runner(plan, settings.num_envs, settings.workers, first, training=True)
        self.stack.callback(runner.close)
        device = resources.replay_device(settings, resources.Needs(spec, settings))
        return Experience(network, runner, device, loaded)

    def _trainer(
        self, experience: Experience, checkpoints: Checkpoints, eval_source: Source | None
    ) -> Trainer:
        about = _about(experience.settings, experience.spec)
        if self.request.eval_source:
            about["eval_env"] = self.request.eval_source.name.text
        self.stack.enter_context(self.signals)
        recorder = Recorder(experience, checkpoints, eval_source, about, self.signals, self.started)
        self.stack.callback(recorder.close)
        return Trainer(recorder)


def _about(settings: Settings, spec: Spec) -> dict[str, Any]:
    return {
        "settings": stored_form(settings),
        "spec": spec.to_json(),
        "versions": {
            name: version(name) for name in ("qcade", "torch", "numpy", "gymnasium", "ale-py")
        },
        "fingerprints": {
            name: user_code.fingerprint(getattr(settings, name)) for name in ("env", *EXTENSIONS)
        },
    }


def _warn_of_changes(then: dict[str, Any], now: dict[str, Any]) -> None:
    for name, fingerprint in now["fingerprints"].items():
        if fingerprint and then["fingerprints"].get(name) not in (None, fingerprint):
            file = user_code.source_file(now["settings"][name])
            notes.warning(f"{file} has changed since the checkpoint, so the run may now differ.")
    moved = [name for name, found in now["versions"].items() if then["versions"].get(name) != found]
    moved += [key for key in ("device", "threads") if then["settings"][key] != now["settings"][key]]
    if moved:
        notes.warning(
            f"This differs from the checkpoint: {', '.join(moved)}. "
            "Results may not repeat bit for bit."
        )
