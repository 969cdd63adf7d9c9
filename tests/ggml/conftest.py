import pytest
from ggml.lookalike import make

from vkkit.ggml import Checkout


@pytest.fixture(scope="session")
def pristine(tmp_path_factory):
    return Checkout(make(tmp_path_factory.mktemp("ggml") / "my llämä.cpp", inside="ggml"))


@pytest.fixture
def checkout(tmp_path):
    """One that a test may edit."""
    return Checkout(make(tmp_path / "my ggml"))


@pytest.fixture
def edit(checkout):
    def replace(file, old, new):
        path = checkout.shaders / file
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    return replace
