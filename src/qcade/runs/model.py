"""A weights file, which holds all that rebuilds its network."""

import json
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import safetensors
import safetensors.numpy
import torch

from qcade import user_code
from qcade.config.files import FORMAT, check_format, stored_form
from qcade.config.settings import Settings
from qcade.config.values import read_settings
from qcade.errors import UsageError
from qcade.nets.network import QNetwork, Tensors
from qcade.spec import Spec
from qcade.state import Array


def _checksum(arrays: dict[str, Array]) -> int:
    return zlib.crc32(b"".join(arrays[name].tobytes() for name in sorted(arrays)))


def model_bytes(network: QNetwork, step: int) -> bytes:
    arrays = network.arrays()
    about = {
        "format": FORMAT,
        "step": step,
        "settings": stored_form(network.settings),
        "spec": network.spec.to_json(),
        "checksum": _checksum(arrays),
    }
    # One key, because the order of several is random, and equal runs should give equal files.
    return safetensors.numpy.save(arrays, {"qcade": json.dumps(about)})


@dataclass(frozen=True)
class Model:
    """A file's contents. Reading them runs no code, and allocates no more than the file's size."""

    path: Path
    step: int
    settings: Settings
    spec: Spec
    weights: Tensors

    @classmethod
    def read(cls, path: Path) -> "Model":
        try:
            with safetensors.safe_open(path, "np") as file:
                about = json.loads(file.metadata()["qcade"])
                check_format(about["format"], path)
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if about["checksum"] != _checksum(arrays):
                raise ValueError("its checksum differs")
            settings = Settings(**read_settings(about["settings"]))
            weights = {name: torch.from_numpy(array) for name, array in arrays.items()}
            return cls(path, int(about["step"]), settings, Spec.from_json(about["spec"]), weights)
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"{path} is damaged, or is not a qcade model ({error}). Restore it from a copy, "
                "or choose other weights with --weights."
            ) from None

    def network(self, trust: bool = False, torso: str | None = None) -> QNetwork:
        """`torso` replaces the stored name of a user's file that has moved."""
        settings = replace(self.settings, torso=torso or self.settings.torso)
        user_code.require_trust(settings.torso, trust)
        with torch.device("meta"):  # sizes from the file are checked before any is allocated
            expected = {
                name: x.shape for name, x in QNetwork(self.spec, settings).state_dict().items()
            }
        found = {name: x.shape for name, x in self.weights.items()}
        if found != expected:
            name = min(set(found.items()) ^ set(expected.items()))[0]
            raise UsageError(
                f"The weights in {self.path} do not fit its network, first at {name}. Restore the "
                "file from a copy, or give the torso that it was trained with."
            )
        network = QNetwork(self.spec, settings)
        network.load_state_dict(self.weights)
        return network
