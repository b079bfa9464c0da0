"""`tapdeck fault`: the rules of a running proxy, and the reference for rules."""

import textwrap
from typing import TYPE_CHECKING

import click

from tapdeck_inspector.cli.common import db_option, emit_json, json_option
from tapdeck_inspector.cli.control_client import ControlClient, control_options
from tapdeck_inspector.cli.value_types import FAULT_RULE

if TYPE_CHECKING:
    from tapdeck.faults import RuleStatus
    from tapdeck.faults.reference import KeyReference


@click.group()
def fault() -> None:
    """Add, list and remove fault rules on a running proxy.

    A rule says which failure to inject, and into which calls. These commands talk to `tapdeck
    serve`. To inject a fault into one run, use `tapdeck run --fault RULE` instead.

    \b
      tapdeck fault kinds
      tapdeck fault add error:status=429,times=1
    """


@fault.command()
@click.argument("rule", type=FAULT_RULE)
@control_options
def add(api: ControlClient, rule: str, as_json: bool) -> None:
    """Add a fault rule to a running proxy.

    RULE is KIND or KIND:key=value,key=value. `tapdeck fault kinds` lists the kinds and their keys.

    \b
      tapdeck fault add drop:at=text,times=1     # cut off the next stream
      tapdeck fault add lost_answer:tool=refund  # lose a tool's answers
    """
    from tapdeck.faults import RuleStatus, parse_rule

    added = api.call("POST", RuleStatus, "faults", body={"rule": str(parse_rule(rule))})
    _confirm(added, f"Added rule {added.id}: {added.rule}", as_json)


@fault.command("list")
@control_options
def list_rules(api: ControlClient, as_json: bool) -> None:
    """List a running proxy's fault rules.

    For each rule it shows its id, how many calls it matched, and how often it fired, that is,
    injected its fault.

    \b
      tapdeck fault list
    """
    from tapdeck.faults import RuleStatus

    rules = api.call("GET", list[RuleStatus], "faults")
    if as_json:
        emit_json(rules)
    else:
        _print_rules(rules)


@fault.command()
@click.argument("rule_id", metavar="ID", type=click.IntRange(1, 10**17))
@control_options
def remove(api: ControlClient, rule_id: int, as_json: bool) -> None:
    """Remove one fault rule from a running proxy.

    ID is the rule's id from `tapdeck fault list`. Any calls that the rule is delaying or holding
    carry on.

    \b
      tapdeck fault remove 1
    """
    from tapdeck.faults import RuleStatus

    removed = api.call("DELETE", RuleStatus, f"faults/{rule_id}")
    _confirm(removed, f"Removed rule {removed.id}: {removed.rule}", as_json)


@fault.command()
@control_options
def clear(api: ControlClient, as_json: bool) -> None:
    """Remove every fault rule from a running proxy.

    Any calls that the rules are delaying or holding carry on.

    \b
      tapdeck fault clear
    """
    from tapdeck.faults import RuleStatus
    from tapdeck.text import plural

    removed = api.call("DELETE", list[RuleStatus], "faults")
    _confirm(removed, f"Removed {plural(len(removed), 'rule')}.", as_json)


@fault.command()
@json_option
@db_option
def kinds(as_json: bool, db: object) -> None:
    """Describe every kind of fault and its keys.

    It also lists the presets that --faults takes. No proxy needs to be running.

    \b
      tapdeck fault kinds
    """
    from tapdeck.faults import reference
    from tapdeck.faults.files import PRESETS

    if as_json:
        emit_json(reference.kinds())
        return
    click.echo("A rule is KIND[:key=value,...]. Durations are 250ms, 2s, 5m or plain seconds.")
    click.echo("A POSITION in a stream is start, text, tool_args, end, or a number of events.")
    click.echo("A rule acts on calls to the model. With on=tool or tool=NAME, it acts on tools.")
    for kind in reference.kinds():
        click.secho(f"\n{kind.kind}", bold=True)
        click.secho(f"  Acts on a {' or a '.join(kind.on)}.", dim=True)
        click.echo(_wrapped(f"{kind.summary} {kind.notes}", "  "))
        _print_keys(kind.keys)
        click.secho(f"  Example: {kind.example}", dim=True)
    click.secho("\nEvery kind also takes", bold=True)
    _print_keys(reference.selectors())
    click.secho("\nPresets for --faults", bold=True)
    click.echo(_wrapped(", ".join(PRESETS), "  "))


def _confirm(value: object, sentence: str, as_json: bool) -> None:
    from tapdeck.text import escape_controls

    if as_json:
        emit_json(value)
    else:
        click.echo(escape_controls(sentence))


def _print_rules(rules: "list[RuleStatus]") -> None:
    from tapdeck_inspector.terminal import TableColumn, console, print_table

    if not rules:
        click.echo("No rules are set. Add one: tapdeck fault add drop:at=text")
        return
    counts = [TableColumn(title, "right") for title in ("id", "matched", "fired")]
    rows = ((str(one.id), str(one.matched), str(one.fired), one.rule) for one in rules)
    print_table(console(), [*counts, TableColumn("rule", least=20)], rows)


def _print_keys(keys: "list[KeyReference]") -> None:
    for key in keys:
        default = f" (default: {key.default})" if key.default else ""
        usage = f"    {key.name}={key.value}"
        if len(usage) > 25:
            click.echo(usage)
            usage = ""
        click.echo(_wrapped(key.help + default, usage.ljust(27)))


def _wrapped(text: str, lead: str) -> str:
    return textwrap.fill(text, 80, initial_indent=lead, subsequent_indent=" " * len(lead))
