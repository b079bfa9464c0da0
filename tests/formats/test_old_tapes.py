"""Exports of tapes that the first release recorded, with keys that it failed to redact."""

import shutil
from pathlib import Path

import pytest

from tapdeck.records import Mark
from tapdeck.store import Store
from tapdeck.store.old_tapes import redacted_again
from tapdeck.store.tapes import Label
from tapdeck.wire.redaction.finder import Finder
from tests.support.staging import Stage

KEY = "sk-proj-" + "Zq7Lm2Xw9Rt4Vb8N" * 3


def talk(asked, answer):
    stage = Stage()
    stage.agent().hears(asked).says(answer).hears("Thanks.").says("Bye.")
    return stage.recordings


@pytest.fixture
def old_store(db, monkeypatch):
    """A store that looks upgraded, and whose calls were stored without redaction."""
    with Store.open(db, write=True) as store:
        with monkeypatch.context() as patch:
            patch.setattr(Finder, "spans", lambda *_: [])
            store.add("clean", talk("Hello.", "Hi."))
            marks = [Mark(1.7e9, "note", {"text": KEY})]
            store.add(Label("leaky", {"note": KEY}), talk(f"鍵は{KEY}", f"はい{KEY}"), marks)
            store.add(Label("again", {"replay": "leaky"}), talk("Other.", "Hi."))
        store.connection.executescript(
            "update tapes set created_at = '2021' || substr(created_at, 5);"
            "update _sqlite_migrations set applied_at = '2020-01-01 00:00:00+00:00' "
            "where name = 'm001_initial'"
        )
        assert KEY.encode() in store.recording(3).request.body
        yield store


@pytest.mark.parametrize("format", ["tape", "har", "jsonl", "csv", "markdown", "html", "curl"])
def test_a_key_that_was_missed_is_in_no_export(cli, old_store, format):
    source = "3" if format == "curl" else "leaky"
    exported = cli("export", source, "--format", format).stdout
    assert KEY[8:24] not in exported and "REDACTED:tapdeck" in exported


def test_the_page_of_a_replay_does_not_quote_the_old_tapes_key(cli, old_store):
    page = cli("export", "again", "--format", "html").stdout
    assert KEY[8:24] not in page and "REDACTED:tapdeck" in page


def test_redacting_again_changes_neither_the_calls_nor_the_store(old_store):
    with redacted_again(old_store, [old_store.tape("leaky")]) as copy:
        assert copy.calls() == old_store.calls()[2:4]
    assert KEY.encode() in old_store.recording(3).request.body


def test_tapes_with_nothing_to_take_out_are_exported_from_the_store_itself(old_store, tmp_path):
    released = shutil.copy(Path(__file__).parents[1] / "fixtures/store-1.db", tmp_path / "1.db")
    with Store.open(released) as upgraded:
        for store, name in ((old_store, "clean"), (upgraded, "released")):
            with redacted_again(store, [store.tape(name)]) as same:
                assert same is store
