"""Device features under the names that users know, whichever back end reports them."""

from __future__ import annotations

from vkkit.runtime.description import DeviceInfo

# Each common name, then the feature's name in Vulkan and, if it has one, in WebGPU.
_SPELLINGS = {
    "f16": ("shaderFloat16", "shader-f16"),
    "f64": ("shaderFloat64", "shader-f64"),
    "bf16": ("shaderBFloat16Type",),
    "int64": ("shaderInt64", "shader-int64"),
    "8-bit storage": ("storageBuffer8BitAccess",),
    "16-bit storage": ("storageBuffer16BitAccess", "shader-f16"),
    "subgroup arithmetic": ("VK_SUBGROUP_FEATURE_ARITHMETIC_BIT", "subgroup"),
    "subgroup size control": ("subgroupSizeControl",),
    "integer dot product": ("shaderIntegerDotProduct",),
    "cooperative matrix": ("cooperativeMatrix",),
    "cooperative matrix 2": ("VK_NV_cooperative_matrix2",),
    "buffer addresses": ("bufferDeviceAddress",),
    "driver statistics": ("pipelineExecutableInfo",),
}


def common_features(info: DeviceInfo) -> dict[str, bool]:
    """Whether the device has each feature, by its common name."""
    return {name: not info.features.isdisjoint(spellings) for name, spellings in _SPELLINGS.items()}
