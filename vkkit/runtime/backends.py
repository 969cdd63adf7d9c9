"""The back ends, and what each says that it can do. Only `runtime` knows them by name."""

from __future__ import annotations

from dataclasses import dataclass

AUTO = "auto"  # stands for the first back end that can do what a call needs
DIRECT = "vulkan"
SIMULATOR = "sim"


@dataclass(frozen=True)
class Abilities:
    """What a back end can do. Code that depends on the back end asks this, and never its name.

    Attributes
    ----------
    driver : bool
        It runs on a real driver, and so can time a dispatch.
    exact : bool
        It runs the SPIR-V as it is, with Vulkan's features and nothing translated or added.
    observes : bool
        It sees each access and can name the source line, at any subgroup size.
    layers : bool
        It can run under the Khronos validation layer, which `debugPrintfEXT` needs too.
    glsl : bool
        It compiles GLSL itself, for kernels with ``compiler="naga"``.
    descriptor_arrays : bool
        It can bind several resources at one binding.
    statistics : bool
        It passes on the driver's statistics of a pipeline, where the driver gives any.
    hides : str
        A sentence on the faults that cannot show on it, or "" if it hides none.
    overhead : str
        A sentence on what it adds to a shader's time, or "" if it adds nothing.

    Examples
    --------
    >>> vkkit.device("sim").abilities.observes
    True
    """

    driver: bool = False
    exact: bool = False
    observes: bool = False
    layers: bool = False
    glsl: bool = False
    descriptor_arrays: bool = False
    statistics: bool = False
    hides: str = ""
    overhead: str = ""


# In the order in which a check tries them. The simulator runs only when it is asked for.
BACKENDS = {
    "wgpu": Abilities(
        driver=True,
        glsl=True,
        hides=(
            "wgpu clamps indices, zeroes shared memory and variables, and guards integer division. So it "
            "cannot show an index out of range, an uninitialised value or a division by zero. "
            "The simulator can."
        ),
        overhead="The time includes the bounds and loop checks that wgpu adds.",
    ),
    DIRECT: Abilities(driver=True, exact=True, layers=True, descriptor_arrays=True, statistics=True),
    SIMULATOR: Abilities(exact=True, observes=True, descriptor_arrays=True),
}
DRIVER_BACKENDS = tuple(name for name, abilities in BACKENDS.items() if abilities.driver)
IMPLEMENTATIONS = {  # of the seam's Backend, which only a worker imports
    "wgpu": "vkkit.runtime.webgpu.backend:WgpuBackend",
    DIRECT: "vkkit.runtime.vulkan.backend:VulkanBackend",
    SIMULATOR: "vkkit.runtime.sim.backend:SimBackend",
}
