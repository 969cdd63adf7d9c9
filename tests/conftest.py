import os
import signal
import sys

import pytest
from hypothesis import settings
from radv import manifest

import vkkit

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

# The tests count devices, so the system's drivers must not join the environment's. The loader looks for them
# in these folders. To test on another driver, name it in VK_DRIVER_FILES.
os.environ["XDG_DATA_DIRS"] = os.environ["XDG_CONFIG_DIRS"] = os.path.join(sys.prefix, "nowhere")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VKKIT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _interruptible():
    """A shell starts its background jobs with interrupts ignored, and their children inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def radv(pytestconfig, monkeypatch):
    """Lets vkkit compile for AMD's cards."""
    monkeypatch.setenv("VKKIT_RADV", manifest(pytestconfig.cache.mkdir("radv")))


@pytest.fixture(params=["wgpu", "vulkan"])
def device(request):
    """Each real back end in turn."""
    return vkkit.device(request.param)


@pytest.fixture
def vulkan():
    return vkkit.device("vulkan")
