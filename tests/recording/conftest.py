import pytest
from recording import programs


@pytest.fixture(scope="session")
def client(pytestconfig):
    """`client("plain")` or `client("many", 5000)` is a command. client/main.cpp lists the scenarios."""
    folder = programs.build_client(pytestconfig.cache.mkdir("client"))
    return lambda scenario, *more: [str(folder / "client"), scenario, str(folder), *map(str, more)]
