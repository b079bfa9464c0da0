"""The reference in docs/python.md has every public name, with its real signature.

The code under each name's heading is run as a stub, and the stub is compared with the real thing.
"""

import inspect
import re
import sys
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, get_args, get_type_hints

import pytest

import tapdeck
import tapdeck_inspector
from tapdeck.options import Options

PAGE = (Path(__file__).parents[1] / "docs/python.md").read_text(encoding="utf-8")
CODE = r"```python\n(.*?)```"
STUBS = dict(re.findall(rf"^### `([\w.]+)`\n\n{CODE}", PAGE, re.DOTALL | re.MULTILINE))
ABBREVIATIONS = re.search(CODE, PAGE.partition("## Reference")[2], re.DOTALL)[1]
PUBLIC = {
    f"{package.__name__}.{name}": getattr(package, name)
    for package in (tapdeck, tapdeck_inspector)
    for name in package.__all__
}


def stub_of(name):
    """What the page declares, with each type looked up where the real thing would look it up."""
    real = PUBLIC[name]
    names = {one.__name__: one for one in (Any, Iterable, Literal, PathLike, Sequence)}
    names |= vars(sys.modules[real.__module__])
    exec(ABBREVIATIONS + STUBS[name], names)
    assert names[real.__name__] is not real, "the code under the heading declares something else"
    return names[real.__name__]


def signature(function, types=None):
    """A signature in a form that shows a difference well. Keyword-only arguments have no order."""
    found = inspect.signature(function)
    described = {"return": found.return_annotation}
    for place, one in enumerate(found.parameters.values()):
        annotation = (types or {}).get(one.name, one.annotation)
        position = None if one.kind is one.KEYWORD_ONLY else place
        described[one.name] = one.kind, position, one.default, annotation
    return described


def members(cls):
    """The type of each public field and property, and the signature of each public method."""
    found = get_type_hints(cls)
    for name, member in vars(cls).items():
        if isinstance(member, property):
            found[name] = get_type_hints(member.fget)["return"]
        elif inspect.isfunction(member):
            found[name] = signature(member)
    return {name: member for name, member in found.items() if not name.startswith("_")}


def test_every_public_name_has_a_signature_on_the_page():
    assert sorted(STUBS) == sorted(PUBLIC)


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - {"tapdeck.Proxy"}))
def test_a_signature_on_the_page_is_the_real_one(name):
    describe = members if inspect.isclass(PUBLIC[name]) else signature
    assert describe(stub_of(name)) == describe(PUBLIC[name])


def test_the_proxy_on_the_page_has_the_real_arguments():
    # An option is declared as `Option[what it accepts, what it holds]`.
    accepted = {name: get_args(hint) for name, hint in get_type_hints(Options).items()}
    types = {name: arguments[0] for name, arguments in accepted.items() if arguments}
    assert signature(stub_of("tapdeck.Proxy").__init__) == signature(tapdeck.Proxy.__init__, types)


def test_the_proxy_on_the_page_has_the_real_members():
    attributes = vars(tapdeck.Proxy("mock")).items()
    types = {name: type(value) for name, value in attributes if not name.startswith("_")}
    assert members(stub_of("tapdeck.Proxy")) == members(tapdeck.Proxy) | types


def test_the_opening_example_runs():
    exec(re.search(CODE, PAGE, re.DOTALL)[1], {})
