import pytest

from tapdeck.errors import SettingError
from tapdeck.faults import load_rules
from tapdeck.faults.files import PRESETS

CLEAN = '[[fault]]\nkind = "drop"\nat = 2\n\n[[fault]]\nkind = "latency"\ndelay = "2s"\n'


def load(tmp_path, content):
    path = tmp_path / "faults.toml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return [str(rule) for rule in load_rules(str(path))]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.upper(),
        CLEAN.replace("fault", "rules").replace('"2s"', "2.0"),
        'faults = ["drop:at=2", {kind = "latency", delay = 2}]',
    ],
)
def test_a_file_means_the_same_however_it_was_saved(tmp_path, content):
    assert load(tmp_path, content) == ["drop:at=2", "latency:delay=2s"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            CLEAN.replace("delay", "dealy"),
            "rule 2: latency has no key 'dealy'. Did you mean delay?",
        ),
        (CLEAN.replace('"2s"', "2s"), "line 7"),
        (CLEAN.replace("2\n", "true\n"), "'at' takes text or a number"),
        ("seed = 1\n" + CLEAN, "'seed' has no place"),
        ("# nothing yet\n", "holds no rules"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        pytest.param(CLEAN + "#" * 2**20, "over 1 MiB", id="too large"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, content, cause):
    with pytest.raises(SettingError, match=r"faults\.toml") as refusal:
        load(tmp_path, content)
    assert cause in str(refusal.value)


def test_the_presets_load_by_name():
    assert list(PRESETS) == [
        "flaky-network",
        "flaky-tools",
        "provider-outage",
        "rate-limited",
        "slow-model",
    ]
    for name, path in PRESETS.items():
        assert load_rules(name) == load_rules(name.upper().replace("-", "_")) == load_rules(path)


def test_a_name_that_is_neither_file_nor_preset_is_refused(tmp_path):
    with pytest.raises(SettingError, match="Did you mean flaky-network"):
        load_rules("flaky")
    with pytest.raises(SettingError, match="cannot read"):
        load_rules(tmp_path)
