import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapdeck.errors import SettingError
from tapdeck.faults import parse_rule
from tapdeck.faults.kinds import KINDS
from tapdeck.faults.rule import parse_rules, rule_from


@pytest.mark.parametrize(
    ("typed", "canonical"),
    [
        ("drop", "drop"),
        ("drop:", "drop"),
        ("  Drop : HOW = Close , at = Tool-Args , ", "drop:at=tool_args,how=close"),
        ("stream-error:times=2,at=03", "stream_error:at=3,times=2"),
        ("latency:delay=0.25,jitter=1500 MS", "latency:delay=250ms,jitter=1.5s"),
        ("stall:delay=2m", "stall:delay=120s"),
        ("error:p=.50,call=2 - 4", "error:call=2-4,p=0.5"),
        ("error:call=3-", "error:call=3-"),
        (
            "drop:model=llama3:8b,path=*:generateContent",
            "drop:model=llama3:8b,path=*:generateContent",
        ),
        ("tool_result:text=No, sorry,times=1", 'tool_result:text="No, sorry",times=1'),
        ('tool_result:text={"a":1,"b":2}', r'tool_result:text="{\"a\":1,\"b\":2}"'),
        (r"tool_result:text='a,p=1\n'", r'tool_result:text="a,p=1\\n"'),
        ("tool_result:text=", 'tool_result:text=""'),
        ("drop:contains=天気", "drop:contains=天気"),
        (
            'answer:arguments={"a": "x,times=2;", "b": [1.50, 2]} ,tool=f,times=1',
            'answer:tool=f,arguments={"a":"x,times=2;","b":[1.50,2]},times=1',
        ),
        (
            """answer:tool=f,arguments='{"a": "\u2028"}'""",
            r'answer:tool=f,arguments={"a":"\u2028"}',
        ),
        ('error:body={"a": "x,p=1"},status=400', 'error:status=400,body={"a": "x,p=1"}'),
        ("error:body=[1] is wrong, sorry", 'error:body="[1] is wrong, sorry"'),
    ],
)
def test_a_rule_has_one_canonical_text(typed, canonical):
    assert str(parse_rule(typed)) == canonical
    assert parse_rule(canonical) == parse_rule(typed)


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("dorp", "Did you mean drop?"),
        ("trunc:at=2", "Did you mean truncate?"),
        ("", "Choose from: crash, max_connections"),
        ("drop at=text", "A colon goes between"),
        ("drop,times=1", "A colon goes between"),
        ("drop:tims=1", "Did you mean times?"),
        ("drop:delay=1s", "a key of latency, stall. Choose from: at, how, on, tool"),
        ("drop:text", "'text' is not key=value"),
        ("drop:at=txt", "Did you mean text?"),
        ("drop:at=-1", "is not a position"),
        ("drop:how=rest", "Did you mean reset?"),
        ("drop:at=1,at=2", "given twice"),
        ("latency:delay=2sec", "Did you mean 2s?"),
        ("latency:delay=250millis", "Did you mean 250ms?"),
        ("latency:delay=1,5s", "'5s' is not key=value"),
        ("latency:delay=-1", "is not a duration"),
        ("latency:delay=nan", "is not a duration"),
        ("latency:delay=25h", "limit of 24h"),
        ("drop:p=30%", "Did you mean 0.3?"),
        ("drop:p=30", "Did you mean 0.3?"),
        ("drop:p=often", "from 0 to 1"),
        ("drop:times=0", "from 1 up"),
        ("drop:call=4-2", "Write 2, 2-4 or 2-"),
        ("drop:call=0", "the first is 1"),
        ("drop:model=", "is empty"),
        ("error:status=200", "from 400 to 599"),
        ("error:type=overload", "Did you mean overloaded?"),
        ("rate_limit", "needs rpm, tpm or both"),
        ("answer:times=1", "needs text=, tool= or both"),
        ("answer:text=Hi,arguments={}", "needs tool="),
        ("answer:tool=f,arguments={city:Oslo}", "is not a JSON object"),
        ("answer:tool=f,arguments=[1]", "is not a JSON object"),
        ('answer:tool_calls=[{"name":"f"}]', "each of tool_calls is"),
        ("answer:text=Hi,on=tool", "acts only on a model"),
        ("error:message=a,body=b", "no place"),
        ("error:on=tool,body=b", "For a tool, give message="),
        pytest.param("answer:tool=f,arguments=" + "[" * 60_000, "not a JSON object", id="deep"),
        ('tool_result:text="open', "must enclose its whole value"),
        ("tool_result:text=oops,tims=1", "Did you mean times?"),
        ("drop:contains=\udcff", "not valid UTF-8"),
        pytest.param("stall:delay=" + "1" * 60_000 + "!", "not a duration", id="endless number"),
        pytest.param("drop:contains=" + "x" * 70_000, "at most 65,536", id="too long"),
    ],
)
def test_a_mistake_is_refused_with_the_way_to_put_it_right(typed, advice):
    with pytest.raises(SettingError) as refusal:
        parse_rule(typed)
    assert advice in str(refusal.value)


@pytest.mark.parametrize("kind", KINDS.values())
def test_each_kinds_example_is_a_canonical_rule_of_that_kind(kind):
    rule = parse_rule(kind.example)
    assert (str(rule), rule.kind) == (kind.example, kind.kind)


def test_a_table_means_what_the_text_means():
    text = parse_rule("error:status=429,retry_after=1.5s,call=2,p=0.00001")
    table = {"Kind": "error", "status": 429, "retry-after": 1.5, "call": 2, "p": 1e-5}
    assert rule_from(table) == text
    assert rule_from({"rule": "error:status=429,retry_after=1.5,p=0.00001", "call": "2"}) == text


@pytest.mark.parametrize("entry", [7, [], {}, {"kind": "drop", "rule": "drop"}, {"kind": ["drop"]}])
def test_a_table_of_another_shape_is_refused(entry):
    with pytest.raises(SettingError):
        rule_from(entry)


def test_replace_adds_and_changes_keys():
    assert str(parse_rule("drop").replace(call=2)) == "drop:call=2"
    assert str(parse_rule("drop:at=1,call=5").replace(call=2)) == "drop:at=1,call=2"


def test_semicolons_part_rules_except_in_quotes():
    listed = parse_rules("""drop:contains=it's; tool_result:text="a;b" ;stall;""")
    assert [rule.kind for rule in listed] == ["drop", "tool_result", "stall"]
    assert listed[1].fault.text == "a;b"
    first, _ = parse_rules("""answer:tool=sh,arguments={"run":"a; b"},text='c;d'; drop""")
    assert (first.fault.arguments, first.fault.text) == ('{"run":"a; b"}', "c;d")


def test_json_is_a_table_or_text_in_a_table():
    rule = parse_rule('answer:tool=f,arguments={"a":[1,true]}')
    for arguments in ({"a": [1, True]}, '{"a": [1, true]}'):
        assert rule_from({"kind": "answer", "tool": "f", "arguments": arguments}) == rule


@given(st.text())
def test_any_text_survives_being_written_and_read(text):
    rule = rule_from({"kind": "tool_result", "text": text, "times": 1})
    assert str(rule).isprintable()
    assert parse_rules(f"{rule};drop")[0].fault.text == text


@given(st.lists(st.sampled_from([*"=,;:'\"\\ \n1.-", "at", "text", "p", "ms", "call"])))
def test_any_jumble_is_a_rule_or_a_setting_error(pieces):
    try:
        rule = parse_rule("tool_result:" + "".join(pieces))
    except SettingError:
        return
    assert parse_rule(str(rule)) == rule
