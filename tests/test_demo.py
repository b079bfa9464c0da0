"""The demo, as a new user runs it."""

from tapdeck.store import Store


def test_the_tour_records_breaks_replays_and_drills_beside_earlier_tapes(
    cli, db, upstream, tmp_path
):
    with Store.open(db, write=True) as store:
        store.add("demo-shop", ())
    settings = {
        "OPENAI_BASE_URL": upstream.url,
        "ANTHROPIC_BASE_URL": "no URL",
        "TAPDECK_DB": "unused",
    }
    shown = cli.process("demo", "--db", db, env=settings, cwd=tmp_path).stdout

    assert not upstream.requests
    tapes = {tape["name"]: (tape["calls"], tape["failures"]) for tape in cli.json("tapes")}
    assert tapes == {
        "demo-shop": (0, 0),
        "demo2-shop": (3, 0),
        "demo2-drop": (3, 1),
        "demo2-replay": (3, 0),
        "demo2-pay": (3, 0),
        "demo2-again": (3, 0),
        "demo2-drill": (3, 0),
    }
    assert {call["source"] for call in cli.json("calls", "--tape", "demo2-replay")} == {"replay"}
    assert "track_parcel(" in shown
    assert (shown.count("bank: "), shown.count("refunded is £24")) == (1, 2)
    assert "failed: stream_cut" in shown
    assert "6 cells: 2 silent, 2 failed, 2 recovered" in shown
    assert [
        line
        for line in shown.splitlines()
        if len(line) > 80 and "/" not in line and "reproduce" not in line
    ] == []
