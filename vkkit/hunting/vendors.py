"""Hunting an op whose dispatch depends on the GPU's maker, once as each maker would have it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

from vkkit.checking.coverage import joined_coverage
from vkkit.errors import UsageError
from vkkit.hunting.profiles import PROFILES
from vkkit.hunting.result import Hunt
from vkkit.runtime.backends import SIMULATOR
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.device import as_device
from vkkit.runtime.matrix_units import simulated_at

# The size that each maker's driver gives to a kernel that requires none.
SUBGROUP_SIZE_OF = {"amd": 64, "intel": 32, "nvidia": 32, "apple": 32, "adreno": 64, "mali": 16}
_OF_A_WORKGROUP = ("shared_bytes", "workgroup_size", "workgroup_invocations")  # limits that choose tiles
_ANY_MATRICES = "cooperative"  # a part of the name of each such feature
_SECOND_MATRICES = "VK_NV_cooperative_matrix2"


@runtime_checkable
class ByVendor(Protocol):
    def for_vendor(self, vendor: str) -> Any:
        """The op as it is set up for that maker's card. It may raise UnsupportedError."""


def vendor_info(vendor: str) -> DeviceInfo:
    """The simulator, with the name, workgroups, subgroups and cooperative matrices of a profile's card."""
    if not isinstance(vendor, str) or vendor not in SUBGROUP_SIZE_OF:
        raise UsageError(f"there is no vendor {vendor!r}. There is: {', '.join(SUBGROUP_SIZE_OF)}")
    profile, info = PROFILES[vendor], simulated_at(as_device(SIMULATOR).info, SUBGROUP_SIZE_OF[vendor])
    if profile.matrix_shapes != info.matrix_shapes:
        features = frozenset(name for name in info.features if _ANY_MATRICES not in name.lower())
        info = replace(info, features=features, matrix_shapes=())
    if vendor != "nvidia":
        info = replace(info, features=info.features - {_SECOND_MATRICES})
    limits = replace(info.limits, **{name: getattr(profile.limits, name) for name in _OF_A_WORKGROUP})
    return replace(info, name=profile.title, limits=limits, subgroup_sizes=profile.subgroup_sizes or ())


def joined(parts: Mapping[str, Hunt], refused: Mapping[str, str]) -> Hunt:
    """One result for the hunts of one op, by vendor. "" is the device's own. Only the last may fail."""
    vendor, last = list(parts.items())[-1]

    def told(field: str) -> list[str]:
        """What all the hunts say is said once."""
        texts = {name: getattr(one, field) for name, one in parts.items()}
        shared = set.intersection(*map(set, texts.values()))
        labelled = (
            text if text in shared or not name else f"as {name}: {text}"
            for name in texts
            for text in texts[name]
        )
        return list(dict.fromkeys(labelled))

    reproduction = last.reproduction
    if reproduction and vendor:
        reproduction = reproduction.replace("(kernel,", f"(kernel.for_vendor({vendor!r}),", 1)
    return replace(
        next(iter(parts.values())) if last.ok else last,
        runs=sum(one.runs for one in parts.values()),
        seconds=sum(one.seconds for one in parts.values()),
        tried=tuple(told("tried")),
        not_tried=(*told("not_tried"), *(f"as {name}: {why}" for name, why in refused.items())),
        warnings=tuple(told("warnings")),
        inconclusive=not last.findings and any(one.inconclusive for one in parts.values()),
        reproduction=reproduction,
        coverage=joined_coverage(one.coverage for one in parts.values()),
    )
