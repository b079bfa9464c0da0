"""Which pairs of values `--match auto` takes for one another, and what it puts in the answer."""

import json
from datetime import timedelta

import pytest

from tapdeck.wire.sameness.surroundings import Surroundings
from tests.support.recordings import recorded
from tests.support.replaying import ANN, BOB, NOW, THEN, Replayer, call
from tests.support.runs import user, uses

UUIDS = "7c9e6679-7425-40de-944b-e07fc1f90ae7", "16fd2706-8baf-433b-82eb-8c7fada847da"
REWRITTEN = [
    ("2026-12-25", "2027-01-04"),
    ("2026/12/25", "2027/01/04"),
    ("12/25/2026", "1/4/2027"),
    ("25.12.2026", "04.01.2027"),
    ("25/12/26", "04/01/27"),
    ("20261225", "20270104"),
    ("Friday, December 25, 2026", "Monday, January 4, 2027"),
    ("Fri Dec 25 2026", "Mon Jan 04 2027"),
    ("Friday the 25th of December", "Monday the 4th of January"),
    ("25-DEC-2026", "04-JAN-2027"),
    ("2026-12-25 (Friday)", "2027-01-04 (Monday)"),
    ("2026年12月25日（金）", "2027年1月4日（月）"),
    ("令和8年12月25日 金曜日", "令和9年1月4日 月曜日"),
    ("今天是2026年12月25日星期五。", "今天是2027年1月4日星期一。"),
    ("2026-12-25T10:31:05.123456+00:00", "2027-01-04T16:02:47.000913+00:00"),
    ("Fri Dec 25 10:31:02 UTC 2026", "Mon Jan  4 16:02:41 UTC 2027"),
    ("Fri, 25 Dec 2026 10:31:02 GMT", "Mon, 04 Jan 2027 16:02:41 GMT"),
    ("December 25, 2026 at 10:31 AM", "January 4, 2027 at 4:02 PM"),
    ("backup-2026-12-25.tar", "backup-2027-01-04.tar"),
    (f"{THEN.timestamp():.3f}", f"{NOW.timestamp():.3f}"),
    ("12 Dec 25 10:30 a.py", "12 Jan  4 16:01 a.py"),
    ("25/Dec/2026:10:31:07 +0000", "04/Jan/2027:16:02:40 +0000"),
    ("run_2026-12-25T10-31-07", "run_2027-01-04T16-02-40"),
    ("2026-12-25 10:31 (Fri)", "2027-01-04 16:02 (Mon)"),
    ("date:2026-12-25", "date:2027-01-04"),
    ("25 Dec 26", "04 Jan 27"),
    ("datetime(2026, 12, 25, 10, 31)", "datetime(2027, 1, 4, 16, 2)"),
    ("the 2026-12-31 deadline", "the 2027-01-10 deadline"),
    ("Friday, 2026-12-25", "Monday, 2027-01-04"),
    ("Friday (2026-12-25)", "Monday (2027-01-04)"),
    ("Friday, 25. December 2026", "Monday, 4. January 2027"),
    ("星期五，2026年12月25日", "星期一，2027年1月4日"),
    ("2026年12月25日，星期五", "2027年1月4日，星期一"),
    ("2026年12月25日，周一到周五营业", "2027年1月4日，周一到周五营业"),
    ("2026_12_25", "2027_01_04"),
    ("2026-Dec-25 or 2026 Dec 25", "2027-Jan-04 or 2027 Jan 04"),
    ("Dec-25-2026 or 25DEC2026", "Jan-04-2027 or 04JAN2027"),
    ("2048 Dec 25 10:30 a.py", "2048 Jan  4 16:01 a.py"),
    ("report-2026-12-25-1.log", "report-2027-01-04-1.log"),
    (f"{THEN.timestamp() * 1e9:.0f}", f"{NOW.timestamp() * 1e9:.0f}"),
    UUIDS,
    (f"/v1/tickets/{UUIDS[0]}/notes", f"/v1/tickets/{UUIDS[1]}/notes"),
    ("/data/3f9a01c2b7de.csv", "/data/77b0e5d41a9c.csv"),
    ("ticket3f9a01c2b7de", "ticket77b0e5d41a9c"),
    ("390102771845", "77b015d41290"),
    ("5c5c-3c5d-2e13-16a9", "3852-c6a9-5842-ed78"),
    ("KEY-DFV8-OWNV-F6B0", "KEY-A3CY-7KLW-1XYH"),
    (json.dumps("工单3f9a01c2b7de😀2026-12-25"), json.dumps("工单77b0e5d41a9c😀2027-01-04")),
    (f"x%2F{UUIDS[0]}", f"x%2F{UUIDS[1]}"),
    (f"run-{UUIDS[0]}", f"run-{UUIDS[1]}"),
    ("tkt_3f9a01c2b7de", "tkt_77b0e5d41a9c"),
    ("tkt_390102771845", "tkt_77b0e5d41a9c"),
    ("PhGaEbATKXWsdOxt", "47fK2NOQjv7MiNj1"),
    ("V1StGXR8_Z5jdHi6B-myT", "x-4kQz0PbLw9RfT_2cNjh"),
    ("01ARZ3NDEKTSV4RRFFQ69G5FAV", "01BX5ZZKBKACTAV9WEVGEMMVRZ"),
    ("line\\nabc123def4567890", "line\\n0f9e8d7c6b5a4321"),
    ("http://127.0.0.1:50123/x", "http://127.0.0.1:41877/x"),
    ("tmpkqzwxbrd.wav", "tmpyyhnc_ot.wav"),
    ("/tmp/build-x7k2_q9z/out", "/tmp/build-0pw3jfa8/out"),
    ("/tmp/pytest-of-ann/pytest-9/test_a0", "/tmp/pytest-of-ci/pytest-10/popen-gw1/test_a0"),
    ("/home/ann/shop/app.py", "/builds/42/app.py"),
    ("file:///home/ann/shop/app.py", "file:///Users/bob/shop/app.py"),
    ("/home/josé/boutique/app.py", "/Users/田中/shop/app.py"),
    ("Working directory: /srv/one", "Working directory: /opt/two"),
]
LEFT_ALONE = [
    ("It is 10:31:05.", "It is 16:02:47."),
    ("Today is Friday.", "Today is Monday."),
    ("The month is December 2026.", "The month is January 2027."),
    ("Friday 10 AM in 2026-12", "Monday 4 PM in 2027-01"),
    ("Use the year 2026.", "Use the year 2027."),
]
REAL_CHANGES = [
    ("born 1980-03-01", "born 1980-03-02"),
    ("born 1990-01-01", "born 1990-01-11"),
    ("due 2026-12-31", "due 2027-01-11"),
    ("Friday, December 25, 2026", "Tuesday, January 4, 2027"),
    ("meet at 15:00", "meet at 14:00"),
    ("meet 2026-12-25 15:00", "meet 2027-01-04 14:00"),
    ("Deliver on Tuesday", "Deliver on Monday"),
    ("built in 2019", "built in 2027"),
    ("call 1800555123", "call 1800555124"),
    ("order 123456789012", "order 987654321098"),
    ("ORDER2026A0001", "ORDER2026A0002"),
    ("DE89370400440532013000", "DE44500105175407324931"),
    ("administrator", "superordinate"),
    ("getUserAccount", "setCartBalance"),
    ("refund_the_order", "cancel_the_order"),
    ("llama-3-70b-8192", "gemma-2-27b-4096"),
    ("tkt_3f9a01c2b7de", "usr_77b0e5d41a9c"),
    ("tkt_3f9a01c2b7de", "tkt_77b0e5d41a9c00"),
    ("commit 3f9a01c", "commit 77b0e5d"),
    ("tmp_reports", "tmp_invoice"),
    ("example.com:8080", "example.com:9090"),
    ("XMLHttpRequest", "JSONRpcHandler"),
    ("Krzyzanowski", "Szczepkowski"),
    ("zhangxiaoming", "liuqiangzhong"),
    ("xuzhiqiang88", "wuxiaojuan92"),
    ("successfully", "xqzkvjwqxzkv"),
    ("Dell-5520-Gray", "Asus-7410-Blue"),
    ("12345678901A", "98765432109B"),
    ("WH1000XM4BLK", "WF1000XM5WHT"),
    ("localhost:5432", "localhost:3306"),
    ("Delete /tmp/cache", "Delete /etc/passwd"),
    ("/home/ann/prod/config.yaml", "/home/ann/staging/config.yaml"),
    ("/app/v1/users", "/app/v2/users"),
    ("Clean the folder /data/staging", "Clean the folder /data/prod"),
    ("On 2026-12-25, due 2026-12-25T23:59:59", "On 2027-01-04, due 2027-01-05T23:59:59"),
    ("/etc/passwd", "/etc/shadow"),
    ("/tmp/a复制到/tmp/b", "/tmp/a移动到/tmp/b"),
    ("/home/ann/résumé.txt", "/home/ann/rêverie.txt"),
    ("GET /api/v1/users", "GET /api/v2/users"),
    ("/data/prod/users.csv", "/data/test/users.csv"),
    ("/home/ann/photos", "/home/ann/letters"),
    ("/home/ann/shop/a.py", "/home/bob/shop/b.py"),
    ("cwd: /home/a/x, edit /home/a/x/src/m.py", "cwd: /home/b/x, edit /home/b/x/tests/m.py"),
    ("passed in 0.41s", "passed in 0.52s"),  # only a tool's result can be a measurement
    ("data:image/png;base64,iVBORw0KGgoAAAANSUhE", "data:image/png;base64,Qk1x7Zp2RtVbn84LmW0s"),
]


@pytest.mark.parametrize(("old", "new"), REWRITTEN)
def test_a_volatile_value_is_bound_and_rewritten(old, new):
    answer = Replayer(call(f"Note {old} now.", f"I noted {old} here.")).ask(f"Note {new} now.")
    assert answer.text == f"I noted {new} here."


@pytest.mark.parametrize(("old", "new"), LEFT_ALONE)
def test_a_part_of_a_date_fits_and_is_not_rewritten(old, new):
    assert Replayer(call(old, old)).ask(new).text == old


@pytest.mark.parametrize(("old", "new"), REAL_CHANGES)
def test_a_real_change_misses(old, new):
    assert Replayer(call(old)).ask(new) is None


def test_exact_matching_binds_nothing():
    assert Replayer(call(UUIDS[0]), match="exact").ask(UUIDS[1]) is None


def test_the_model_must_be_the_same_whatever_its_name_looks_like():
    old, new = ({"model": f"ft:{id}", "messages": [user("Hi")]} for id in UUIDS)
    assert Replayer(call(old)).ask(new) is None


@pytest.mark.parametrize(
    ("recorded", "served"),
    [
        ("Dec 25-28", "Dec 25-28"),
        ("Fri, Dec 25", "Mon, Jan 4"),
        ("25th December 2026", "4th January 2027"),
        ("12月25日(金)", "1月4日(月)"),
        ('{"text":"On\\n25/12/2026"}', '{"text":"On\\n04/01/2027"}'),
        ("December 25, 2019 and 2026-12-26", "December 25, 2019 and 2026-12-26"),
    ],
)
def test_a_bound_date_is_rewritten_in_the_answers_own_spelling(recorded, served):
    assert Replayer(call("It is 2026-12-25.", recorded)).ask("It is 2027-01-04.").text == served


@pytest.mark.parametrize("today", [THEN, THEN + timedelta(1), NOW])
@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%Y-%m-%d %H:%M:%S"])
def test_due_tomorrow_is_not_due_today(today, spelling):
    def asked(today, due):
        return f"It is {today:{spelling}}. It is due {today + timedelta(due):%B %d}."

    assert Replayer(call(asked(THEN, 0)), now=today).ask(asked(today, 1)) is None
    assert Replayer(call(asked(THEN, 0)), now=today).ask(asked(today, 0))


def test_a_fixed_date_may_be_the_day_of_the_recording():
    tape = Replayer(call("Today is 2026-12-25. We close on 2026-12-25."), now=THEN + timedelta(1))
    assert tape.ask("Today is 2026-12-26. We close on 2026-12-25.")


@pytest.mark.parametrize(
    ("old", "new", "fits"),
    [
        ("===== 3 passed in 0.41s =====", "==== 3 passed in 10.52s ====", True),
        ("Ran 4 tests in 0.003s", "Ran 4 tests in 0.012s", True),
        ('{"duration_ms": 12, "pid": 71}', '{"duration_ms": 140.5, "pid": 9018}', True),
        (
            "Chunk ID: 231417\nWall time: 0.34 seconds",
            "Chunk ID: fa0e1b\nWall time: 1.1 seconds",
            True,
        ),
        ("✓ adds an item (3 ms)", "✓ adds an item (12 ms)", True),
        ("✓ adds (3 ms)\nTime: 1.2 s", "✓ adds\nTime: 0.9 s, estimated 2 s", True),
        ("FAIL\tshop/cart\t0.004s", "FAIL\tshop/cart\t0.012s", True),
        ("1 passed, 1 warning in 0.01s", "1 passed, 1 warning in 0.03s", True),
        ("3 passing (12ms)", "3 passing (40ms)", True),
        (
            "Duration 1.2s (transform 20ms, setup 0ms)",
            "Duration 0.9s (transform 31ms, setup 1ms)",
            True,
        ),
        ("<Cart object at 0x104f3a2d0>", "<Cart object at 0x7f3a9c2b41d0>", True),
        ('{"elapsed": 0.12, "request_time_ms": 4}', '{"elapsed": 0.3, "request_time_ms": 9}', True),
        ("0.41s call     test_a.py::test_a", "0.52s call     test_a.py::test_a", True),
        ("3 rows in set (0.01 sec)", "3 rows in set (0.02 sec)", True),
        ("real\t0m0.412s", "real\t0m1.002s", True),
        ("✓ cart.test.ts (3 tests) 5ms", "✓ cart.test.ts (3 tests) 12ms", True),
        ("Started server process [4123]", "Started server process [977]", True),
        ("耗时 12ms", "耗时 31ms", True),
        ("PASS timeout: 30s", "PASS timeout: 60s", False),
        ("✓ timeout set to 300ms", "✓ timeout set to 600ms", False),
        ("FAIL: expected 5s", "FAIL: expected 7s", False),
        ("ok timeout 30s", "ok timeout 60s", False),
        ("wait time: 30s", "wait time: 90s", False),
        ("max duration: 30s", "max duration: 60s", False),
        ("it took 1.5 kg", "it took 2.5 kg", False),
        ("DURATION_SECONDS = 30", "DURATION_SECONDS = 60", False),
        ("animation-duration: 200ms", "animation-duration: 900ms", False),
        ("error: the lock expires in 5s", "error: the lock expires in 500s", False),
        ("3 passed in 0.41s", "2 passed in 0.41s", False),
        ("timeout: 30s", "timeout: 60s", False),
        ('{"max_duration_ms": 30}', '{"max_duration_ms": 60}', False),
        ('{"duration": 90}', '{"duration": 45}', False),
        ("It failed. Try again in 5s", "It failed. Try again in 60s", False),
        ("paid: 12", "paid: 13", False),
    ],
)
def test_only_a_labelled_measurement_may_differ_in_a_result(old, new, fits):
    asked, result = uses("run", old)
    tape = Replayer(call([user("Go"), asked, result]))
    assert bool(tape.ask([user("Go"), asked, result | {"content": new}])) == fits


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("/home/ann/my_shop", "/Users/bob/My Work/shop"),
        ("/home/ann/.config/x", "/Users/bob/.config/x"),
        ("file:///home/ann/my_shop/a.py", "file:///Users/bob/My%20Work/shop/a.py"),
        ("/home/ann/.p/-home-ann-my-shop/m", "/Users/bob/.p/-Users-bob-My-Work-shop/m"),
        ("?at=%2Fhome%2Fann%2Fmy_shop", "?at=%2FUsers%2Fbob%2FMy%20Work%2Fshop"),
        ("\\/home\\/ann\\/my_shop\\/a", "\\/Users\\/bob\\/My Work\\/shop\\/a"),
        (
            "/home/ann/my_shop/a.py is file:///home/ann/my_shop/a.py",
            "/Users/bob/My Work/shop/a.py is file:///Users/bob/My%20Work/shop/a.py",
        ),
        ("project -home-ann-my-shop", "project -Users-bob-My-Work-shop"),
        ("root@anns-laptop", "root@studio.local"),
    ],
)
def test_the_runs_own_directories_and_host_are_bound(old, new):
    assert Replayer(call(old, old), there=ANN, here=BOB).ask(new).text == new


@pytest.mark.parametrize(
    "moved", ["/Users/bob/My Work/shop/old", "/Users/bob", "/tmp", "/opt/other"]
)
def test_a_file_that_has_left_the_working_directory_is_a_real_change(moved):
    tape = Replayer(call("Delete /home/ann/my_shop/a.py"), there=ANN, here=BOB)
    assert tape.ask(f"Delete {moved}/a.py") is None


@pytest.mark.parametrize("there", [ANN, Surroundings({"working": "/home/ann"})])
def test_serve_may_be_started_above_both_checkouts(there):
    recording = call("cwd: /home/ann/my_shop", "Edit /home/ann/my_shop/a.py")
    here = Surroundings({"working": "/home/ann"})
    tape = Replayer(recording, there=there, here=here, beside_agent=False)
    assert tape.ask("cwd: /home/ann/copy").text == "Edit /home/ann/copy/a.py"


def test_a_directory_is_not_rewritten_inside_a_longer_name():
    said = "/home/ann/my_shop/a.py, /home/ann/my_shop2/a.py and /home/anna"
    tape = Replayer(call("In /home/ann/my_shop", said), there=ANN, here=BOB)
    moved = "/Users/bob/My Work/shop/a.py, /Users/bob/my_shop2/a.py and /home/anna"
    assert tape.ask("In /Users/bob/My Work/shop").text == moved


def test_a_sorted_list_of_directories_may_come_in_another_order():
    tape = Replayer(call("Roots: `/home/ann/my_shop`, `/opt`."), there=ANN, here=BOB)
    assert tape.ask("Roots: `/opt`, `/Users/bob/My Work/shop`.")


def test_a_url_encoded_form_is_compared_field_by_field():
    def form(text):
        headers = [("Content-Type", "application/x-www-form-urlencoded")]
        return recorded(text.encode(), target="/search", headers=headers)

    def fits(text):
        return bool(tape.source.matcher.fitting(form(text).request, tape.now))

    tape = Replayer(form("q=on+December+25%2C+2026&n=5"))
    assert fits("n=5&q=on%20January%204%2C%202027")
    assert not fits("n=6&q=on+January+4%2C+2027")
