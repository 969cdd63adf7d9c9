import pytest

import vkkit


@pytest.fixture(scope="package")
def cpu():
    """Hangs and stray accesses stay off real GPUs."""
    made = vkkit.device("vulkan", "llvmpipe").isolated()
    yield made
    made.close()
