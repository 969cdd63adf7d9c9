"""How a shader samples an image. A case holds this value, and a job binds it as it is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from vkkit.errors import UsageError

# Each is in the order of Vulkan's enumeration: VkFilter, VkSamplerAddressMode, and VkBorderColor in pairs.
FILTERS = ("nearest", "linear")
ADDRESS_MODES = ("repeat", "mirror", "clamp", "border")
BORDERS = ("transparent", "black", "white")


@dataclass(frozen=True)
class Sampler:
    """The settings of a sampler. `vkkit.sampler` makes one, and says what each means.

    Attributes
    ----------
    filter, border : str
        As given.
    address : tuple of str
        The address mode along x, y and z.
    normalized : bool
        Whether coordinates run from 0 to 1.

    Examples
    --------
    >>> vkkit.sampler(address="repeat").address
    ('repeat', 'repeat', 'repeat')
    """

    filter: str = "nearest"
    address: tuple[str, ...] = ("clamp", "clamp", "clamp")
    border: str = "transparent"
    normalized: bool = True


def sampler(
    *,
    filter: str = "nearest",
    address: str | Sequence[str] = "clamp",
    border: str = "transparent",
    normalized: bool = True,
) -> Sampler:
    """Describe a sampler that the shader declares apart from its images.

    A case may leave it out. The sampler then takes its settings from the `vkkit.image` that it samples.

    Parameters
    ----------
    filter : str
        "nearest" or "linear".
    address : str or sequence of str
        What lies outside the image: "clamp" (the edge), "repeat", "mirror" or "border". A sequence gives the
        mode along x, y and z, and its last entry serves the remaining axes.
    border : str
        The colour for "border": "transparent" (all zeros), "black" (with an alpha of 1) or "white".
    normalized : bool
        Whether coordinates run from 0 to 1. If not, they count texels.

    Returns
    -------
    Sampler
        A value for a `Case`.

    Raises
    ------
    UsageError
        If a setting is unknown, or coordinates that count texels are to repeat or mirror.

    Examples
    --------
    >>> vkkit.sampler(filter="linear", address=("repeat", "clamp")).address
    ('repeat', 'clamp', 'clamp')
    """
    modes = tuple(address) if isinstance(address, list | tuple) and 1 <= len(address) <= 3 else (address,)
    settings = [("filter", filter, FILTERS), ("border", border, BORDERS)]
    for name, value, choices in [*settings, *(("address", mode, ADDRESS_MODES) for mode in modes)]:
        if not isinstance(value, str) or value not in choices:
            raise UsageError(f"{name} is one of {', '.join(map(repr, choices))}, not {value!r}")
    if not normalized and not {"clamp", "border"}.issuperset(modes):
        raise UsageError('with normalized=False, Vulkan allows only the address modes "clamp" and "border"')
    return Sampler(filter, (*modes, modes[-1], modes[-1])[:3], border, bool(normalized))
