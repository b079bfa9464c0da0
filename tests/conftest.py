"""Keeps every test off the network and out of the user's own files, and offers the common fixtures."""

import os
import re
import ssl
from types import SimpleNamespace

import pytest
import trustme
from hypothesis import HealthCheck, settings

from tapdeck import Proxy
from tapdeck.sources.outbound import TRUST_VARIABLES
from tests.support.cli import Cli
from tests.support.upstream import Upstream

pytest_plugins = ["pytester", "tests.support.speed", "tests.support.workers"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_FROM_OUTSIDE = re.compile(
    r"(AWS|OPENAI|ANTHROPIC|GEMINI|GOOGLE|AZURE|OLLAMA|LANGCHAIN|LANGSMITH|OTEL|TAPDECK)_.*"
    r"|(HTTPS?|ALL|NO)_PROXY|COLUMNS|FORCE_COLOR|SSL_CERT_DIR|" + "|".join(TRUST_VARIABLES),
    re.IGNORECASE,
)
for name in list(filter(_FROM_OUTSIDE.fullmatch, os.environ)):
    del os.environ[name]
os.environ.update(
    TAPDECK_CONFIG=os.devnull,  # an empty file, so that none in a folder above is found
    AWS_EC2_METADATA_DISABLED="true",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
)


@pytest.fixture(autouse=True)
def db(tmp_path, monkeypatch):
    """The path of this test's store, which is also the default one."""
    path = tmp_path / "store" / "tapdeck.db"
    monkeypatch.setenv("TAPDECK_DB", str(path))
    monkeypatch.setenv("TAPDECK_CA_DIR", str(tmp_path / "ca"))
    return path


@pytest.fixture
def cli():
    with Cli() as cli:
        yield cli


@pytest.fixture
def upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture
def proxy(upstream, db):
    """A proxy in front of `upstream`, whatever the dialect."""
    names = ("", "anthropic=", "gemini=")
    with Proxy([name + upstream.url for name in names], db=db, tape="test") as proxy:
        yield proxy


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    """A CA of the tests' own: its certificate's `path`, and a `context` to serve localhost with."""
    ca = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    ca.issue_cert("localhost").configure_cert(context)
    path = tmp_path_factory.mktemp("authority") / "ca.pem"
    ca.cert_pem.write_to_path(path)
    return SimpleNamespace(path=str(path), context=context)


@pytest.fixture
def tls_upstream(authority):
    with Upstream(authority.context) as upstream:
        yield upstream
