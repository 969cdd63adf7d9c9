import sys
from pathlib import Path

import pytest
from recording import assorted, programs

import vkkit

_SCRIPTS = {"assorted": assorted.__file__, "wgpu-textures": Path(__file__).with_name("wgpu_textures.py")}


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


@pytest.fixture(scope="session")
def kept_whole(client, tmp_path_factory):
    """`kept_whole("plain")` is a recording of that scenario, or of a script, with every dispatch kept."""
    folder, made = tmp_path_factory.mktemp("whole"), {}

    def record(name):
        if name not in made:
            command = [sys.executable, _SCRIPTS[name]] if name in _SCRIPTS else client(name)
            made[name] = vkkit.record(command, folder / f"{name}.vkrec", keep="all")
            assert made[name].returncode == 0, made[name].stderr
        return made[name]

    return record
