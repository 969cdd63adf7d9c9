"""What an op requires of a device, as plain data."""

from __future__ import annotations

from dataclasses import dataclass

from vkkit.errors import UnsupportedError
from vkkit.runtime.backends import DIRECT
from vkkit.runtime.description import DeviceInfo, MatrixShape


@dataclass(frozen=True)
class DeviceRequirements:
    """What an op requires of a device, whatever the tensors. It is `op.requires`.

    Attributes
    ----------
    exact : bool
        The back end must run SPIR-V as it is, without translating it.
    features : tuple of str
        Vulkan features, all of which the device must have.
    matrix_shapes : tuple of MatrixShape
        Cooperative-matrix products. If any are listed, the device must have one of them.
    subgroup_size : int or None
        The subgroup size at which the device must be able to run.

    Examples
    --------
    >>> requires = vkkit.ops.rms_norm.tuned.requires
    >>> requires.exact, requires.features
    (True, ('computeFullSubgroups', 'VK_SUBGROUP_FEATURE_ARITHMETIC_BIT'))
    """

    exact: bool = False
    features: tuple[str, ...] = ()
    matrix_shapes: tuple[MatrixShape, ...] = ()
    subgroup_size: int | None = None


def unmet(requires: DeviceRequirements, device: DeviceInfo) -> list[str]:
    """A phrase for each requirement that the device does not meet."""
    missing = [feature for feature in requires.features if feature not in device.features]
    if requires.exact and not device.abilities.exact:
        missing.insert(0, f"an exact back end such as {DIRECT}")
    if requires.matrix_shapes and set(requires.matrix_shapes).isdisjoint(device.matrix_shapes):
        shapes = (f"{s.m}x{s.n}x{s.k} {s.operands}/{s.accumulator}" for s in requires.matrix_shapes)
        missing.append(f"cooperative matrices of {' or '.join(shapes)}")
    if requires.subgroup_size not in (None, device.subgroup_size, *device.subgroup_sizes):
        missing.append(f"subgroups of {requires.subgroup_size}")
    return missing


def require_met(requires: DeviceRequirements, device: DeviceInfo, shader: str) -> None:
    """Raise an UnsupportedError that names everything that the device lacks."""
    if missing := unmet(requires, device):
        raise UnsupportedError(f"{shader} needs {', '.join(missing)}, which {device} lacks")


def f16_matrix_shapes(device: DeviceInfo) -> list[MatrixShape]:
    """The device's cooperative-matrix products that multiply f16 and sum in f32."""
    return [shape for shape in device.matrix_shapes if (shape.operands, shape.accumulator) == ("f16", "f32")]
