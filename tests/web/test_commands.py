"""The commands that the page offers do what they say, and send nothing to a provider."""

import json
import shlex

from tapdeck.options import OPTIONS, CommandOptions
from tapdeck.options.resolving import from_arguments, resolve
from tapdeck.records import Injection
from tapdeck.server.settings import Settings
from tapdeck.store import Store
from tapdeck.store.tapes import Label
from tapdeck_inspector import diagnose
from tapdeck_inspector.web.site import Site
from tests.support.captures import recording, save
from tests.support.scenes import add_drill
from tests.support.staging import Stage
from tests.web.test_views import words


def reproduce(db, rule, **notes):
    stage = Stage()
    stage.agent().hears("Hi.").fails(500, injections=(Injection(rule, "error", 0),))
    stage.save(db, Label(name := rule.replace("=", "").replace(":", ""), notes))
    return shlex.split(diagnose(name, db=db).findings[0].fix.reproduce)


def test_a_finding_s_command_has_the_seed_and_the_interception_of_its_run(db):
    run = Settings.load(CommandOptions(db=db, intercept_host=["llm.test"]))
    command = " ".join(reproduce(db, "error:p=0.5", seed=7, **run.label.about))
    assert " --intercept --intercept-host llm.test " in command
    assert command.endswith(" --fault error:p=0.5 --seed 7 -- COMMAND")
    assert not {"--seed", "--intercept"} & set(reproduce(db, "error", seed=7))


def test_a_config_file_cannot_send_a_finding_s_command_live(db, tmp_path):
    (config := tmp_path / "live.toml").write_text('on-miss = "live"\nfork-at = 0')
    command = reproduce(db, "error")
    typed = {"config": config, "on_miss": command[command.index("--on-miss") + 1]}
    values = resolve(from_arguments(typed), OPTIONS.values()).values
    assert (values["on_miss"], values.get("fork_at")) == ("error", None)
    assert resolve(from_arguments({"config": config}), OPTIONS.values()).values["fork_at"] == 0


def test_a_cell_says_where_to_run_its_command_but_an_export_has_no_such_path(db):
    with Store.open(db, write=True) as store:
        add_drill(store)
        where = {"surroundings": {"directories": {"working": "/srv/shop"}}}
        store.add(Label("drilled", store.tape("drilled").about | where), [])
        for address in ("/tape/drilled", "/tape/drilled.1"):
            assert "where the drill ran, /srv/shop" in words(Site().render(store, address))
            assert "/srv/shop" not in Site(exported=True).render(store, address)


def test_an_exported_mock_call_names_no_address_at_which_anything_listens(cli, db):
    save(db, recording("mock:", source="mock"))
    entry = json.loads(cli("export", "--format", "har").stdout)["log"]["entries"][0]
    assert entry["request"]["url"].startswith("http://unknown.invalid/")
