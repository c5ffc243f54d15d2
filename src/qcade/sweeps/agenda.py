"""Which trial comes next."""

from collections import deque
from dataclasses import replace

from qcade import user_code
from qcade.episodes import Terms
from qcade.errors import UsageError, notes
from qcade.sweeps.design import Design
from qcade.sweeps.jobs import Job, Test
from qcade.sweeps.ledger import Ledger, Setup, Trial, label
from qcade.sweeps.settling import Settler, fingerprints

# Added to a trial's seed, it picks the test's episodes.
TEST_SEED = 10_000


class Agenda:
    def __init__(self, design: Design, ledger: Ledger, remote: bool, retry_failed: bool) -> None:
        self.design, self.ledger, self.retry_failed = design, ledger, retry_failed
        self.settler = Settler(design, ledger, remote)
        self.queue = deque[Trial]()
        self.queued: set[tuple[int, int]] = set()
        self.wanted = design.searched
        before, ledger.active, ledger.seeds = ledger.active, [], design.seeds
        ledger.ranges = [name for name, axis in design.axes.items() if not isinstance(axis, list)]
        earlier = [setup.chosen for setup in ledger.setups if self._still_searched(setup)]
        for chosen in earlier if design.searched else design.grid():
            self.settler.settle(chosen)
        if not (ledger.active or self.propose()):
            chosen, reason = self.settler.skipped[0]
            raise UsageError(f"No combination can run. With {label(chosen)}: {reason}")
        self._explain_absences(before)
        for setup in ledger.active:
            self.admit(setup)

    def _still_searched(self, setup: Setup) -> bool:
        axes, chosen = self.design.axes, setup.chosen
        inside = chosen.keys() == axes.keys() and all(chosen[name] in axes[name] for name in axes)
        if not (inside and self.design.searched):
            return False
        given = self.settler.given(chosen)
        return (given, fingerprints(given)) == (setup.given, setup.fingerprints)

    def _explain_absences(self, before: list[Setup]) -> None:
        gone = [setup for setup in before if setup.number not in self.settler.taken]
        edited = {
            str(user_code.source_file(setup.given[name]))
            for setup in gone
            for name, now in fingerprints(setup.given).items()
            if now != setup.fingerprints[name]
        }
        if gone:
            cause = " and ".join(sorted(edited)) or "The sweep file"
            notes.warning(
                f"{cause} has changed, so the trials of {len(gone)} earlier settings are not "
                "ranked with these. Their folders are kept."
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
        for chosen in proposals(self.design.axes, tried):
            if setup := self.settler.settle(chosen):
                return setup
        self.wanted = 0
        if tried:
            notes.warning(f"The search finds nothing new to try after {len(tried)} settings.")
        return None

    def is_owed(self, trial: Trial) -> bool:
        outcome = trial.outcome
        if outcome.status == "done":
            return outcome.test_episodes != self.design.test_episodes
        retried = outcome.status == "failed" and self.retry_failed and not trial.setup.fault
        return outcome.status == "pending" or retried

    def admit(self, setup: Setup) -> None:
        """Queues what it still owes. Where it may be pruned, its first seed goes alone."""
        trials = self.ledger.trials_of(setup)
        for trial in trials[:1] if self._on_probation(trials) else trials:
            if self.is_owed(trial) and trial.key not in self.queued:
                self.queued.add(trial.key)
                self.queue.append(trial)

    def _on_probation(self, trials: list[Trial]) -> bool:
        return self.design.prune and all(trial.outcome.status == "pending" for trial in trials)

    def peek(self) -> Trial | None:
        while not self.queue and (setup := self.propose()):
            self.ledger.save()
            self.admit(setup)
        return self.queue[0] if self.queue else None

    def take(self) -> None:
        self.queue.popleft()

    def job(self, trial: Trial) -> Job:
        setup, ledger, episodes = trial.setup, self.ledger, self.design.test_episodes
        user_code.require_trust(setup.settings.torso, trust=False)
        rivals = []
        if self._on_probation(ledger.trials_of(setup)):
            outcomes = (other.outcome for other in ledger.trials())
            rivals = [outcome.curve for outcome in outcomes if outcome.status == "done"]
        return Job(
            ledger.path.absolute(),
            trial.run.absolute(),
            replace(setup.settings, seed=trial.seed),
            self.settler.source(setup),
            setup.fingerprints,
            setup.memory_bytes,
            Test(episodes, Terms(TEST_SEED + trial.seed)),
            trial.outcome if trial.outcome.status == "done" and episodes else None,
            rivals,
        )
