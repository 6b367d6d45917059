import json
from pathlib import Path

import pytest

from gateway.admin.metrics import FAMILIES
from tests.released.surface import breaks, keys, parameters, surface
from tests.released.upgrade import BREAKS

SNAPSHOTS = sorted(Path(__file__).parent.glob("*/surface.json"))


@pytest.fixture(scope="module")
def current(tmp_path_factory):
    return surface(tmp_path_factory.mktemp("surface"))


@pytest.mark.parametrize("snapshot", SNAPSHOTS, ids=lambda file: file.parent.name)
def test_nothing_released_was_removed_or_changed(snapshot, current):
    assert set(breaks(json.loads(snapshot.read_text()), current)) - BREAKS == set()


def test_each_intended_break_is_one(current):
    assert {found for file in SNAPSHOTS for found in breaks(json.loads(file.read_text()), current)} >= BREAKS


def test_a_snapshot_has_every_metric(current):
    assert [family for family in FAMILIES if not any(name.startswith(f"metric {family}") for name in current)] == []


def signature(function):
    return {"f": {}, **dict(parameters("f", function))}


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        (lambda a, b=1, c=2, *, d=3: None, []),
        (lambda a=0, b=1: None, []),
        (lambda a: None, ["f > b was removed"]),
        (lambda a, b=2: None, ["f > b changed its default from 1 to 2"]),
        (lambda a, b: None, ["f > b became required", "f > b changed its default from 1 to None"]),
        (lambda a, b=1, *, c: None, ["f > c is new and required"]),
        (lambda a, c=2, b=1: None, ["f > b lost position 1 from its forms"]),
        (lambda a, /, b=1: None, ["f > a lost keyword from its forms"]),
    ],
)
def test_a_signature_may_only_accept_more(changed, expected):
    assert breaks(signature(lambda a, b=1: None), signature(changed)) == expected


def section(definition, **properties):
    root = {"properties": {"retry": {"anyOf": [{"$ref": f"#/$defs/{definition}"}, {"type": "boolean"}]}}}
    return dict(keys("config", root, {definition: {"type": "object", "properties": properties}}))


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        ({"on": {"enum": [1, 2, 3], "default": [1]}, "new": {}}, []),
        ({}, ["config > retry > on was removed"]),
        ({"on": {"enum": [1], "default": [1]}}, ["config > retry > on lost 2 from its values"]),
        ({"on": {"enum": [1, 2], "default": [1, 2]}}, ["config > retry > on changed its default from [1] to [1, 2]"]),
    ],
)
def test_configuration_keys_are_compared_by_path_and_not_by_class_name(changed, expected):
    assert breaks(section("Retry", on={"enum": [1, 2], "default": [1]}), section("RetryConfig", **changed)) == expected
