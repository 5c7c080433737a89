import pytest

from tests.volley.weights.serving import HubThread
from volley import WeightsClient


@pytest.fixture(autouse=True)
def no_tokens(monkeypatch):
    monkeypatch.delenv("VOLLEY_TOKEN", raising=False)
    monkeypatch.delenv("VOLLEY_ADMIN_TOKEN", raising=False)


@pytest.fixture
def hub():
    with HubThread() as hub:
        yield hub


@pytest.fixture
def client(hub):
    with WeightsClient(hub.endpoint) as client:
        yield client
