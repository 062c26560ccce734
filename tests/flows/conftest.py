import pytest

from tests.support.served import up


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with up(tmp_path_factory.mktemp("server")) as served:
        yield served
