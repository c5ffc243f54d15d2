"""From a sweep file's choices to whole settings, which then never change."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from qcade import devices, user_code
from qcade.config import resolve
from qcade.config.files import stored_form
from qcade.config.presets import Choices
from qcade.config.values import read_settings
from qcade.envs.describe import build_and_describe
from qcade.envs.source import Source
from qcade.episodes import check_fits
from qcade.errors import RunError, UsageError
from qcade.nets.network import QNetwork
from qcade.spec import Spec
from qcade.sweeps.design import Design, canonical
from qcade.sweeps.ledger import Ledger, Setup
from qcade.training import resources, transfer
from qcade.training.resolution import new_settings


def fingerprints(given: Choices) -> dict[str, str | None]:
    return {name: user_code.fingerprint(given.get(name, "")) for name in ("env", "torso")}


class Settler:
    """Finds each choice's setup in the ledger, or adds it."""

    def __init__(self, design: Design, ledger: Ledger, remote: bool) -> None:
        """With `remote`, the trials run on other machines, whose devices cannot be seen."""
        self.design, self.ledger, self.remote = design, ledger, remote
        self.sources = {name: Source.of(name) for name in dict.fromkeys(design.mentions("env"))}
        for device in design.mentions("device"):
            self._device({"device": device})
        # An ablation must not also switch between the general recipe and an environment's own.
        altering = ("env_args", "hide", "flicker", "memory")
        self.tuned = not any(name.startswith("env_args.") for name in design.axes) and all(
            resolve.suits_tuning({name: x}) for name in altering for x in design.mentions(name)
        )
        self.specs: dict[str, Spec] = {}
        self.skipped: list[tuple[Choices, str]] = []
        self.taken: set[int] = set()
        self.by_given: dict[str, list[Setup]] = defaultdict(list)
        self.by_settings: dict[str, list[Setup]] = defaultdict(list)
        for setup in ledger.setups:
            self.by_given[canonical([setup.given, setup.fingerprints])].append(setup)
            if not setup.fault:
                stored = stored_form(setup.settings)
                self.by_settings[canonical([stored, setup.fingerprints])].append(setup)

    def _free(self, setups: Iterable[Setup]) -> Setup | None:
        return next((setup for setup in setups if setup.number not in self.taken), None)

    def given(self, chosen: Choices) -> Choices:
        given = self.design.given(chosen)
        plain: Choices = json.loads(json.dumps(given))
        return plain | {"env": self.sources[given["env"]].name.text}

    def source(self, setup: Setup) -> Source:
        return next(source for source in self.sources.values() if source.name.text == setup.env)

    def settle(self, chosen: Choices) -> Setup | None:
        """None for a combination that cannot work, which joins `skipped`."""
        given = self.given(chosen)
        prints = fingerprints(given)
        setup = self._free(self.by_given[canonical([given, prints])])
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
            setup = self._free(self.by_settings[canonical([fresh.stored, prints])])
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
            env, self.specs[key] = build_and_describe(source)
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
        return read_settings(self.ledger.defaults[key])

    def _resolve(self, setup: Setup) -> None:
        # One core for a trial, whatever the machine, unless the file asks for more.
        given = {"threads": 1, "workers": 0, **read_settings(setup.given)}
        source, device = self.source(setup), self._device(given)
        settings, spec = new_settings(given, source, self._spec, device, 1, self._defaults)
        if settings.eval_env_args:
            other = self._spec(source.configured(settings, evaluation=True))
            check_fits(spec, other, "its evaluation environment")
        if settings.init_from or settings.init_towers:
            transfer.load_initial_weights(QNetwork(spec, settings))  # refuses what does not fit
        setup.stored = stored_form(replace(settings, seed=0))
        setup.memory_bytes = resources.Needs(spec, settings).total
