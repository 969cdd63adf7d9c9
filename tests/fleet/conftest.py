import pytest
import swiftshader

import vkkit


@pytest.fixture(scope="module")
def local():
    """Two real drivers: SwiftShader, which has no 16-bit types and only subgroups of 4, and lavapipe."""
    with swiftshader.installed():
        fleet = vkkit.Fleet()
        assert {"SwiftShader", "llvmpipe"} <= {device.name.split()[0] for device in fleet.devices}
        yield fleet
