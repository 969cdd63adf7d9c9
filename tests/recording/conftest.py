import sys
from pathlib import Path

import pytest
from recording import programs


@pytest.fixture(scope="session")
def client(pytestconfig):
    """`client("plain")` or `client("many", 5000)` is a command. client/main.cpp lists the scenarios."""
    folder = programs.build_client(pytestconfig.cache.mkdir("client"))
    return lambda scenario, *more: [str(folder / "client"), scenario, str(folder), *map(str, more)]


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """A `programs.Llama`: run `llama.bench` or `llama.perplexity` with `llama.env`."""
    return programs.prepare_llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def ncnn():
    """The command of a script that runs a small net on ncnn, and prints its output."""
    return [sys.executable, str(Path(__file__).with_name("ncnn_net.py"))]


@pytest.fixture(scope="session")
def wgpu_py():
    """The command of a script that makes two dispatches through wgpu-py, and prints 6 * i + 4."""
    return [sys.executable, str(Path(__file__).with_name("wgpu_scale.py"))]
