"""Puts a run together, new or resumed, and takes it apart again."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from qcade import devices, machine, user_code
from qcade.config.files import code_names, stored_form
from qcade.config.settings import ENV_READING, Settings
from qcade.envs.runner import Runner
from qcade.envs.source import Source
from qcade.errors import UsageError, notes
from qcade.nets.network import QNetwork
from qcade.runs.checkpoint import Checkpoints, damaged
from qcade.runs.folder import RUNS, Folder
from qcade.spec import Spec
from qcade.training import resolution, resources, transfer
from qcade.training.environments import Environments
from qcade.training.experience import Experience
from qcade.training.loop import Outcome, Trainer
from qcade.training.recorder import Match, Recorder
from qcade.training.request import Request
from qcade.training.signals import StopSignals
from qcade.training.stored_data import NoEnvironments, StoredData, open_dataset, with_its_keywords

if TYPE_CHECKING:
    from qcade.datasets.dataset import Dataset

# From a network, its evaluation environment and whether files are trusted.
MatchMaker = Callable[[QNetwork, Source, bool], Match]


@dataclass(frozen=True)
class Finished:
    """What `prepare` gives in place of a Trainer when a resumed run has nothing left to do."""

    folder: Folder
    outcome: Outcome


@contextlib.contextmanager
def prepare(
    request: Request, signals: StopSignals, make_match: MatchMaker | None = None
) -> Iterator[Trainer | Finished]:
    """Everything that can be refused is refused before the folder is touched."""
    with contextlib.ExitStack() as stack:
        preparation = _Preparation(request, signals, stack, make_match)
        if request.resume and request.out and Folder(request.out).holds_run():
            yield preparation.resume(Folder(request.out))
        else:
            yield preparation.start()


class _Preparation:
    def __init__(
        self,
        request: Request,
        signals: StopSignals,
        stack: contextlib.ExitStack,
        make_match: MatchMaker | None,
    ) -> None:
        self.make_match = make_match
        self.request, self.signals, self.stack = request, signals, stack
        self.started = time.perf_counter()
        machine.reuse_freed_memory()

    def start(self) -> Trainer:
        request = self.request
        for name in code_names(request.given).values() if request.trust else ():
            user_code.remember(name)  # a sweep's trial may run on another machine
        if request.out:
            Folder(request.out).check_free(request.overwrite)
        dataset, environments = open_dataset(request.given), None
        if dataset and request.source:
            given = with_its_keywords(request.given, dataset, request.source, request.trust)
            self.request = request = replace(request, given=given)
        if dataset and request.source is None and request.given.get("offline"):
            settings, spec = _offline_settings(request, dataset), dataset.spec
        else:
            environments = Environments(request, self.stack)
            settings, spec = environments.new_settings()
        network, loaded = self._network(spec, settings, fresh=True)
        place = request.out or RUNS / "new"
        self._check_disk(spec, settings, Folder(place))
        experience = self._experience(network, environments, loaded, dataset)
        eval_source = environments.for_evaluation(settings, spec) if environments else None
        match = self._match(network, eval_source)

        folder = Folder(request.out) if request.out else Folder.new(settings.env, settings.algo)
        self.stack.enter_context(folder.locked())
        folder.check_free(request.overwrite)  # again, now that no other process can interfere
        folder.write_settings(settings)
        checkpoints = Checkpoints(folder)
        checkpoints.begin()
        return self._trainer(experience, checkpoints, eval_source, match)

    def resume(self, folder: Folder) -> Trainer | Finished:
        request = self.request
        stored = folder.read_settings()
        self.stack.enter_context(folder.locked())
        checkpoints = Checkpoints(folder)
        manifest = checkpoints.read()
        settings = resolution.resumed_settings(stored, request.given, manifest, request.source)
        if manifest.finished and resolution.is_done(settings, manifest):
            return Finished(folder, Outcome(**manifest.finished))
        unplayed = settings.offline and not settings.eval_episodes
        for label, name in code_names(vars(settings)).items():
            if label not in request.given and not (unplayed and label == "env"):
                user_code.require_trust(name, request.trust)
        dataset, environments = open_dataset(vars(settings)), None
        if dataset and manifest.about and dataset.fingerprint != manifest.about["dataset"]:
            raise UsageError(
                f"The dataset {dataset.path} has changed since the checkpoint. Give the one that "
                "the run began with, or start a new run from its weights with --init-from."
            )
        if dataset and unplayed:
            spec = Spec.from_json(manifest.about["spec"]) if manifest.about else dataset.spec
        else:
            environments = self._stored_environments(settings, manifest.about)
            spec = environments.describe(environments.source.configured(settings))
        resolution.check_resumable(settings, spec, manifest)
        if manifest.about:  # a first observation may suggest other categories another time
            spec = replace(spec, fields=Spec.from_json(manifest.about["spec"]).fields)
        self._check_disk(spec, settings, folder)
        network, loaded = self._network(spec, settings, fresh=manifest.state is None)
        experience = self._experience(network, environments, loaded, dataset)
        eval_source = environments.for_evaluation(settings, spec) if environments else None
        match = self._match(network, eval_source)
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
            if not manifest.rows and experience.progress.steps and not settings.offline:
                notes.warning(
                    "The checkpoint has no replay, so it refills before learning goes on."
                )
        folder.write_settings(settings)
        return self._trainer(experience, checkpoints, eval_source, match)

    def _stored_environments(self, settings: Settings, about: dict[str, Any]) -> Environments:
        request = self.request
        request = replace(request, source=request.source or Source.stored(settings, request.trust))
        if (other := about.get("eval_env")) and request.eval_source is None:
            if other.startswith(user_code.UNSAVED):
                raise UsageError(
                    "This run evaluates on a Python object. Give it again, as eval_env=."
                )
            user_code.require_trust(other, request.trust)
            request = replace(request, eval_source=Source.of(other))
        self.request = request
        return Environments(request, self.stack)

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

    def _match(self, network: QNetwork, eval_source: Source | None) -> Match | None:
        if not (self.make_match and eval_source and network.spec.players == 2):
            return None
        return self.make_match(network, eval_source, self.request.trust)

    def _experience(
        self,
        network: QNetwork,
        environments: Environments | None,
        loaded: set[str],
        dataset: "Dataset | None",
    ) -> Experience:
        settings, spec = network.settings, network.spec
        plan = environments.plan(settings, spec) if environments else None
        source = plan.source if plan else None
        data = StoredData(dataset, settings, spec, source) if dataset else None
        runner: Runner | NoEnvironments = NoEnvironments(spec, settings.num_envs)
        if environments and plan and not settings.offline:
            runner = environments.runner(plan, settings.num_envs, settings.workers)
        elif environments:
            environments.close_first()
        size = settings.replay_size + (data.row_count if data else 0)
        with_data = replace(settings, replay_size=size)
        device = resources.replay_device(with_data, resources.Needs(spec, with_data))
        return Experience(network, runner, device, loaded, data)

    def _trainer(
        self,
        experience: Experience,
        checkpoints: Checkpoints,
        eval_source: Source | None,
        match: Match | None,
    ) -> Trainer:
        about = _about(experience.settings, experience.spec)
        if experience.data:
            about["dataset"] = experience.data.fingerprint
        if self.request.eval_source:
            about["eval_env"] = self.request.eval_source.name.text
        self.stack.enter_context(self.signals)
        recorder = Recorder(
            experience, checkpoints, eval_source, about, self.signals, self.started, match
        )
        self.stack.callback(recorder.close)
        return Trainer(recorder)


def _offline_settings(request: Request, dataset: "Dataset") -> Settings:
    """The run names the dataset's environment, for whoever plays its agent later."""
    if request.given.get("stop_at") is not None or request.given.get("eval_episodes"):
        raise UsageError("Without an environment there is no score. Name one to evaluate in.")
    given = {"env_reading": ENV_READING} | dataset.settings | request.given | {"eval_episodes": 0}
    return resolution.settings_for_spec(given, dataset.spec, machine.usable_cores())


def _about(settings: Settings, spec: Spec) -> dict[str, Any]:
    return {
        "settings": stored_form(settings),
        "spec": spec.to_json(),
        "versions": {
            name: version(name) for name in ("qcade", "torch", "numpy", "gymnasium", "ale-py")
        },
        "fingerprints": {
            label: user_code.fingerprint(name) for label, name in code_names(vars(settings)).items()
        },
    }


def _warn_of_changes(then: dict[str, Any], now: dict[str, Any]) -> None:
    for name, fingerprint in now["fingerprints"].items():
        if fingerprint and then["fingerprints"].get(name) not in (None, fingerprint):
            file = user_code.source_file(code_names(now["settings"])[name])
            notes.warning(f"{file} has changed since the checkpoint, so the run may now differ.")
    moved = [name for name, found in now["versions"].items() if then["versions"].get(name) != found]
    moved += [key for key in ("device", "threads") if then["settings"][key] != now["settings"][key]]
    if moved:
        notes.warning(
            f"This differs from the checkpoint: {', '.join(moved)}. "
            "Results may not repeat bit for bit."
        )
