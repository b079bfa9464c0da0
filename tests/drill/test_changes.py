"""Which changes in the working directory are the agent's."""

from tapdeck import Proxy
from tapdeck_inspector.drill.changes import Snapshot, store_files
from tests.support.client import chat, send


def test_another_proxy_on_the_same_store_changes_nothing(tmp_path):
    folder = tmp_path.resolve() / "work"
    folder.mkdir()
    snapshot = Snapshot(folder, store_files(db := folder / "tapdeck.db"))
    with Proxy(upstream="mock", db=db) as proxy:
        send(proxy.url, body=chat("Hi"))
        assert proxy.calls and list(folder.glob("*-recorder-*"))
        (own := folder / "notes-recorder-1").touch()
        assert snapshot.changed() == [own]
