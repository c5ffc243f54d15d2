"""Which trial comes next, and its whole settings, which then never change."""

import json
import time
from collections import defaultdict, deque
from dataclasses import replace

from qcade import devices, user_code
from qcade.config import resolve
from qcade.config.files import code_names, stored_form
from qcade.config.presets import PRESETS, Choices
from qcade.config.settings import ENV_READING
from qcade.config.values import FIELDS, read_settings
from qcade.envs.describe import first_copy
from qcade.envs.source import Source
from qcade.envs.terms import Terms, check_fits
from qcade.errors import RunError, UsageError, notes
from qcade.nets.network import QNetwork
from qcade.spec import Family, Spec
from qcade.sweeps.file import SweepFile, canonical
from qcade.sweeps.ledger import Ledger, Setup, Trial, changed_files, fingerprints, label
from qcade.sweeps.trial import Job, Test
from qcade.training import resources, transfer
from qcade.training.resolution import new_settings
from qcade.training.stored_data import open_dataset, with_its_keywords

# Added to a trial's seed, it picks the test's episodes.
TEST_SEED = 10_000
SILENT_SECONDS = 3.0


def _first_release_defaults(given: Choices, family: Family, device: str) -> Choices:
    """What built the environment when ledgers did not yet record it. Later settings stay unset,
    and so keep their old meaning."""
    if family == "atari" and given.get("algo", "auto") != "auto":
        return {"env_args": PRESETS[given["algo"]].atari.get("env_args", {})}
    small = family == "atari" and device == "cpu" and given.get("torso", "small") == "small"
    return {"env_args": {"screen": [52, 40]} if small else {}}


def _identity(setup: Setup) -> str:
    """Its settings are read again, which gives each value its type and fills in newer ones."""
    return canonical([stored_form(setup.settings), setup.fingerprints])


class Setups:
    """Finds each choice's setup in the ledger, or resolves its settings and adds it."""

    def __init__(self, file: SweepFile, ledger: Ledger, remote: bool) -> None:
        """With `remote`, the trials run on other machines, whose devices cannot be seen."""
        self.file, self.ledger, self.remote = file, ledger, remote
        readings = (setup.settings.env_reading for setup in ledger.setups if not setup.fault)
        self.reading = next(readings, ENV_READING)  # later trials read it as the first did
        names = dict.fromkeys(file.mentions("env"))
        self.sources = {name: Source.of(name, self.reading) for name in names}
        for device in file.mentions("device"):
            self._device({"device": device})
        # An ablation must not also switch between the general recipe and an environment's own.
        self.tuned = not any(name.startswith("env_args.") for name in file.axes) and all(
            resolve.suits_tuning({name: x}) for name in FIELDS for x in file.mentions(name)
        )
        self.specs: dict[str, Spec] = {}
        self.presets: dict[str, Choices] = {}  # the ledger's defaults, with their types
        self.skipped: list[tuple[Choices, str]] = []
        self.taken: set[int] = set()
        self.by_given: dict[str, list[Setup]] = defaultdict(list)
        self.by_settings: dict[str, list[Setup]] = defaultdict(list)
        for setup in ledger.setups:
            self.by_given[canonical([setup.given, setup.fingerprints])].append(setup)
            if not setup.fault:
                self.by_settings[_identity(setup)].append(setup)

    def _untaken(self, setups: list[Setup]) -> Setup | None:
        return next((setup for setup in setups if setup.number not in self.taken), None)

    def given(self, chosen: Choices) -> Choices:
        plain: Choices = json.loads(json.dumps(self.file.given(chosen)))
        return plain | {"env": self.sources[plain["env"]].name.text}

    def source(self, setup: Setup) -> Source:
        return next(source for source in self.sources.values() if source.name.text == setup.env)

    def activate(self, chosen: Choices) -> Setup | None:
        """None for a combination that cannot work, which joins `skipped`."""
        given = self.given(chosen)
        prints = fingerprints(given)
        setup = self._untaken(self.by_given[canonical([given, prints])])
        if setup is None or setup.fault:
            number = len(self.ledger.setups) if setup is None else setup.number
            fresh = Setup(number, Setup.folder_name(number, chosen), chosen, given, prints, {})
            try:
                self._resolve(fresh)
            except UsageError as error:
                self.skipped.append((chosen, str(error)))
                return None
            except RunError as error:
                fresh.fault = str(error)
            # A new axis often holds a value that earlier trials had by default.
            alike = self.by_settings.get(_identity(fresh), []) if self.by_settings else []
            setup = self._untaken(alike)
            if setup is None:
                setup = fresh
                self.ledger.setups[number : number + 1] = [fresh]
        setup.chosen, setup.given = chosen, given
        self.taken.add(setup.number)
        self.ledger.active.append(setup)
        return setup

    def _device(self, given: Choices, worth_a_gpu: bool = True) -> str:
        name = str(given.get("device", "auto")).lower()
        if self.remote and name == "cuda":
            return name
        return devices.choose_device(name, worth_a_gpu)

    def _spec(self, source: Source) -> Spec:
        key = repr(source)
        if key not in self.specs:
            env, self.specs[key] = first_copy(source)
            if env:
                env.close()
        return self.specs[key]

    def _defaults(self, given: Choices, spec: Spec) -> Choices:
        """Kept in the ledger, so that trials added later, or elsewhere, are comparable."""
        kind = [given.get(name, "auto") for name in ("env", "algo", "device")]
        key = " ".join([*kind, resolve.default_torso(spec)])
        if key not in self.ledger.defaults:
            device = self._device(given, worth_a_gpu=bool(spec.images))
            preset = resolve.defaults(given | {"device": device}, spec, self.tuned)
            self.ledger.defaults[key] = preset | {"device": device}
        if key not in self.presets:
            self.presets[key] = read_settings(self.ledger.defaults[key])
        return self.presets[key]

    def _environment_defaults(self, given: Choices, family: Family, device: str) -> Choices:
        """The same for the choices that build the environment, such as Atari's screen."""
        pinned = self.ledger.environment_defaults
        if pinned is None:
            return _first_release_defaults(given, family, device)
        key = " ".join(given.get(name, "auto") for name in ("env", "algo", "device", "torso"))
        if key not in pinned:
            pinned[key] = resolve.environment_defaults(given, family, device)
        return read_settings(pinned[key])

    def _resolve(self, setup: Setup) -> None:
        given, source = read_settings(setup.given), self.source(setup)
        if dataset := open_dataset(given):
            given = with_its_keywords(given, dataset, source, self.file.trusted)
        # One core for a trial, whatever the machine, unless the file asks for more.
        given = dict(threads=1, workers=0, env_reading=self.reading) | given
        device = self._device(given)
        pinned = self._defaults, self._environment_defaults
        settings, spec = new_settings(given, source, self._spec, device, 1, *pinned)
        if dataset:
            dataset.check_fits(spec, source.configured(settings))
        if settings.eval_env_args:
            other = self._spec(source.configured(settings, evaluation=True))
            check_fits(spec, other, "its evaluation environment")
        if settings.init_from or settings.init_towers:
            transfer.load_initial_weights(QNetwork(spec, settings))  # refuses what does not fit
        setup.stored = stored_form(replace(settings, seed=0))
        needs = resources.Needs(spec, settings)
        setup.memory_bytes = needs.total + int(needs.row * dataset.row_count if dataset else 0)


class Schedule:
    def __init__(self, file: SweepFile, ledger: Ledger, remote: bool, retry_failed: bool) -> None:
        self.file, self.ledger, self.retry_failed = file, ledger, retry_failed
        self.setups = Setups(file, ledger, remote)
        self.queue = deque[Trial]()
        self.queued: set[tuple[int, int]] = set()
        self.wanted = file.searched
        self.spoke_at = time.monotonic()
        before, ledger.active, ledger.seeds = ledger.active, [], file.seeds
        ledger.ranges = [name for name, axis in file.axes.items() if not isinstance(axis, list)]
        choices = self._searched_before() if file.searched else list(file.grid())
        for count, chosen in enumerate(choices, 1):
            self.setups.activate(chosen)
            self._tell_progress(count, len(choices))
        if not (ledger.active or self.propose()):
            chosen, reason = self.setups.skipped[0]
            raise UsageError(f"No combination can run. With {label(chosen)}: {reason}")
        self._explain_absences(before)
        self.deleted = ledger.forget_deleted()
        for setup in ledger.active:
            self.enqueue(setup)

    def _tell_progress(self, count: int, total: int) -> None:
        if time.monotonic() - self.spoke_at > SILENT_SECONDS:
            self.spoke_at = time.monotonic()
            notes.info(f"Checked {count:,} of {total:,} sets of settings.")

    def _searched_before(self) -> list[Choices]:
        """The ledger's choices that this search could also have made."""
        axes, found = self.file.axes, []
        for setup in self.ledger.setups:
            chosen = setup.chosen
            if chosen.keys() == axes.keys() and all(chosen[name] in axes[name] for name in axes):
                given = self.setups.given(chosen)
                if (given, fingerprints(given)) == (setup.given, setup.fingerprints):
                    found.append(chosen)
        return found

    def _explain_absences(self, before: list[Setup]) -> None:
        if gone := [setup for setup in before if setup.number not in self.setups.taken]:
            edited = {str(x) for each in gone for x in changed_files(each.given, each.fingerprints)}
            notes.warning(
                f"{' and '.join(sorted(edited)) or 'The sweep file'} has changed, so the trials of "
                f"{len(gone)} earlier settings are not ranked with these. Their folders are kept."
            )

    @property
    def total(self) -> int:
        return max(self.wanted, len(self.ledger.active)) * len(self.ledger.seeds)

    def propose(self) -> Setup | None:
        """A search's next setup, while it wants more."""
        if len(self.ledger.active) >= self.wanted:
            return None
        from qcade.sweeps.search import proposals  # a grid never waits for Optuna to load

        tried = [self.ledger.trials_of(setup) for setup in self.ledger.active]
        for chosen in proposals(self.file.axes, tried):
            if setup := self.setups.activate(chosen):
                return setup
        self.wanted = 0
        if tried:
            notes.warning(f"The search finds nothing new to try after {len(tried)} settings.")
        return None

    def propose_all(self) -> None:
        while self.propose():
            self._tell_progress(len(self.ledger.active), self.wanted)

    def needs_work(self, trial: Trial) -> bool:
        outcome = trial.outcome
        if outcome.status == "done":
            return outcome.test_episodes != self.file.test_episodes
        retried = outcome.status == "failed" and self.retry_failed and not trial.setup.fault
        return outcome.status == "pending" or retried

    def enqueue(self, setup: Setup) -> None:
        """Where it may be pruned, its first seed goes alone."""
        trials = self.ledger.trials_of(setup)
        for trial in trials[:1] if self._may_prune(trials) else trials:
            if self.needs_work(trial) and trial.key not in self.queued:
                self.queued.add(trial.key)
                self.queue.append(trial)

    def _may_prune(self, trials: list[Trial]) -> bool:
        return self.file.prune and all(trial.outcome.status == "pending" for trial in trials)

    def next_job(self) -> tuple[Trial, Job] | None:
        """None if nothing can start before another trial ends."""
        while not self.queue and (setup := self.propose()):
            self.ledger.save()
            self.enqueue(setup)
        if not self.queue:
            return None
        trial = self.queue.popleft()
        return trial, self.job(trial)

    def job(self, trial: Trial) -> Job:
        setup, ledger, episodes = trial.setup, self.ledger, self.file.test_episodes
        names = code_names(setup.stored).values()
        for name in names:  # the ledger may be someone else's
            user_code.require_trust(name, trust=False)
        rivals = []
        if self._may_prune(ledger.trials_of(setup)):
            rivals = [x.outcome.curve for x in ledger.trials() if x.outcome.status == "done"]
        return Job(
            ledger.path.absolute(),
            trial.run.absolute(),
            replace(setup.settings, seed=trial.seed),
            self.setups.source(setup),
            setup.fingerprints,
            setup.memory_bytes,
            Test(episodes, Terms(TEST_SEED + trial.seed)),
            trial.outcome if trial.outcome.status == "done" and episodes else None,
            rivals,
            {name: user_code.OBJECTS[name] for name in names if name in user_code.OBJECTS},
        )
