import pytest

from tests.support.sessions import serving
from tests.support.upstream import Upstream, chat_body


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    """A proxy whose upstream is the mock model."""
    with serving(tmp_path_factory.mktemp("mock"), "mock") as api:
        yield api


@pytest.fixture(scope="module")
def _live(tmp_path_factory):
    with Upstream() as upstream:
        urls = [name + upstream.url for name in ("", "anthropic=", "gemini=", "cohere=")]
        with serving(tmp_path_factory.mktemp("live"), urls) as api:
            api.upstream = upstream
            yield api


@pytest.fixture
def live(_live):
    """A proxy in front of `live.upstream`, a server of the tests' own."""
    _live.upstream.script = lambda peer: peer.reply(chat_body())
    _live.upstream.requests.clear()
    return _live
