"""The learner's part of a row of metrics, summed on its device until a row is written."""

import torch

from qcade.config.settings import Settings


class Averages:
    def __init__(self, settings: Settings, device: torch.device) -> None:
        self.settings = settings
        names = [f"{name}{member}" for member in range(settings.members) for name in ("loss", "q")]
        names += ["target_0_lower", "edge_mass"]
        if settings.auxiliary != "none":
            names.append("auxiliary_loss")
        self.sums = {name: torch.zeros((), device=device) for name in names}
        self.counts = {"fits": 0, "blocks": 0}

    def read(self) -> dict[str, float]:
        """Means since `clear`. This reads the device."""
        settings, fits, blocks = self.settings, self.counts["fits"], self.counts["blocks"]
        if not fits:
            return {}
        means = {name: float(total) / fits for name, total in self.sums.items()}
        each = {f"loss_{member}": means[f"loss{member}"] for member in range(settings.members)}
        found = {"loss": sum(each.values()) / len(each), "q_mean": means["q0"]}
        if "auxiliary_loss" in means:
            found["auxiliary_loss"] = means["auxiliary_loss"]
        if settings.members > 1:
            found |= each
            if blocks:
                lower = float(self.sums["target_0_lower"]) / blocks
                found |= {"target_0_lower": lower, "target_1_lower": 1 - lower}
        if blocks and settings.head == "categorical":
            found["edge_mass"] = float(self.sums["edge_mass"]) / blocks
        return found

    def clear(self) -> None:
        self.counts = dict.fromkeys(self.counts, 0)
        for total in self.sums.values():
            total.zero_()
