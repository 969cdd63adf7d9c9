"""The places in which a hunt runs a case."""

from __future__ import annotations

from dataclasses import dataclass

from vkkit.runtime.device import Device

DRIVER, SIMULATOR, LAYER = "the driver", "the simulator", "the validation layer"


@dataclass(frozen=True)
class Place:
    """A driver, a driver under the validation layer, or the simulator at one subgroup size."""

    device: Device  # held to one back end
    validation: str | None = None

    @property
    def simulated(self) -> bool:
        return self.device.abilities.observes

    @property
    def name(self) -> str:
        return SIMULATOR if self.simulated else LAYER if self.validation else DRIVER
