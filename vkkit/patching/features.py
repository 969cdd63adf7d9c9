"""What replacements need of the program's device, and what the layer must enable for them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from vkkit.native import BUILT
from vkkit.patching.replacement import Replacement, SwapRule
from vkkit.recording import wire
from vkkit.recording.devices import OpenedDevice
from vkkit.runtime.foreign import feature_needs
from vkkit.spirv.module import Module, well_formed

Need = tuple[str, list[str]]  # something that a shader uses, and the features of which one is enough
# No capability calls for these, but a shader may rely on them, and vkkit's own devices have them on.
_WHERE_OFFERED = (
    *("scalarBlockLayout", "uniformBufferStandardLayout", "shaderSubgroupExtendedTypes"),
    *("subgroupBroadcastDynamicId", "maintenance4", "pipelineRobustness"),
)


@cache
def _registry() -> dict[str, Any]:
    """Written beside the layer, from the same version of Vulkan's registry."""
    registry: dict[str, Any] = json.loads((BUILT / "features.json").read_bytes())
    return registry


@well_formed()
def needs_of(replacement: Replacement, rule: SwapRule) -> list[Need]:
    needs = list(feature_needs(Module.parse(replacement.modules[rule.module]), rule.full_subgroups))
    return needs + [("a required subgroup size", ["subgroupSizeControl"])] * (rule.subgroup_size is not None)


def least_version(needs: Iterable[Need]) -> int:
    """Vulkan 1.2 has most features without an extension. Only SPIR-V 1.6 cannot do without more."""
    return 1 << 22 | (3 if any(ways == ["VK_VERSION_1_3"] for _, ways in needs) else 2) << 12


def _with_dependencies(extension: str, offered: frozenset[str]) -> Iterator[str]:
    if extension in offered and _registry()["promoted"].get(extension, "") not in _versions(offered):
        yield extension
        for other in _registry()["needs"].get(extension, ()):
            yield from _with_dependencies(other, offered)


def _versions(offered: frozenset[str]) -> set[str]:
    return {name for name in offered if name.startswith("VK_VERSION")}


def additions(needs: Iterable[Need], device: OpenedDevice) -> tuple[bytes, bytes]:
    """The extensions and features for the layer to add, of those that the device may have."""
    offered, table = device.info.features, _registry()["features"]
    names, extensions = [*_WHERE_OFFERED], []
    for _, ways in needs:
        names += [way for way in ways if way in table]
        if not _versions(offered).intersection(ways):
            extensions += [way for way in ways if way in offered and way in _registry()["needs"]][:1]
    asked = {}
    for name in names:
        entry = table[name]
        through = [one for one in entry.get("extensions", ()) if one in offered][:1]
        if entry["version"] in offered or through:
            asked[name] = wire.packed([*entry["own"], *entry.get("core", (0, 0))])
            extensions += [] if entry["version"] in offered else through
    device.asked = tuple(asked)
    enabled = dict.fromkeys(found for one in extensions for found in _with_dependencies(one, offered))
    return b"".join(f"{name}\0".encode() for name in enabled), b"".join(asked.values())


def unmet(needs: Iterable[Need], device: OpenedDevice) -> Iterator[str]:
    for what, ways in needs:
        if not (device.info.features | device.granted).intersection(ways):
            lacking = " or ".join(ways) or "a Vulkan feature for it"
            yield f"it uses {what}, but {device.info.name} lacks {lacking}"
