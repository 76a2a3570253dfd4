import pytest

from tests.support.server import HARVEST, Server

pytest_plugins = ["tests.support.browser"]


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by every test, so leave it running, and expect to find other tests' data in it."""
    with Server(tmp_path_factory.mktemp("server")) as shared_server:
        yield shared_server


@pytest.fixture(scope="session")
def harvest(server):
    """The id of examples/harvest.csv on the shared server."""
    return server.upload(HARVEST, name="harvest.csv")["id"]


@pytest.fixture
def start_server(tmp_path):
    """Starts servers for one test, with settings such as `max_rows=10`."""
    servers = []

    def start(**settings):
        servers.append(Server(tmp_path / f"server-{len(servers)}", **settings))
        return servers[-1].start()

    yield start
    for started_server in servers:
        started_server.kill()


def pytest_make_parametrize_id(val, argname):
    """Omit bytes from test ids: archives contain timestamps, and xdist workers must agree on the ids."""
    return argname if isinstance(val, bytes) else None
