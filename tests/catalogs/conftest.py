import socket

import pytest


@pytest.fixture(params=[pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("rest", "postgres")])
def lake(request):
    """Each catalog that is a server of its own."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def closed_port():
    """One of ours that refuses every connection."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]
