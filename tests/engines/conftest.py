import pytest


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    from tests.engines.served import Served

    return Served(tmp_path_factory.mktemp("a server's files"))
