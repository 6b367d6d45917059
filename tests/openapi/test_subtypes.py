"""A discriminator on a base, whose subtypes include it with `allOf`."""

from pathlib import Path

import pytest

from gateway.openapi.reading import inline
from gateway.openapi.samples import Sampler
from gateway.tools.types.schemas import SchemaTypes
from tests.openapi.test_reading import errors, ref

MAPPING = {"c": "Cat", "d": "#/components/schemas/Dog", "f": "Fish", "k": "Kitten"}


def subtype(base, field, **more):
    return {"allOf": [ref(base), {"required": [field], "properties": {field: {"type": "integer"}}}], **more}


def family(kind=None, cat=None, **discriminator):
    pet = {"type": "object", "required": ["kind"], "properties": {"kind": {"type": "string"} | (kind or {})}}
    return {
        "Pet": pet | {"discriminator": {"propertyName": "kind", **discriminator}},
        "Cat": subtype("Pet", "lives", **cat or {}),
        "Dog": subtype("Pet", "bark"),
        "Fish": {"allOf": [ref("Pet")]},
        "Kitten": subtype("Cat", "weeks"),
    }


def located(name, named):
    return inline(ref(name) | {"components": {"schemas": named}}, Path())


@pytest.mark.parametrize(
    ("named", "cat", "fish", "kitten"),
    [
        (family(), "Cat", "Fish", "Kitten"),
        (family(mapping=MAPPING), "c", "f", "k"),
        (family(cat={"x-ms-discriminator-value": "c"}), "c", "Fish", "Kitten"),
        (family(cat={"discriminator": {"propertyName": "kind"}}), "Cat", "Fish", "Kitten"),
        (family({"enum": ["c", "d", "f", "k"]}, mapping=MAPPING), "c", "f", "k"),
    ],
)
def test_the_tag_chooses_the_subtype(named, cat, fish, kitten):
    assert errors(ref("Pet"), {"kind": cat, "lives": 9}, **named) == []
    assert errors(ref("Pet"), {"kind": cat, "bark": 1}, **named) == ["/lives"]
    assert errors(ref("Pet"), {"kind": fish}, **named) == []
    assert errors(ref("Pet"), {"kind": kitten, "lives": 9}, **named) == ["/weeks"]
    assert errors(ref("Cat"), {"kind": kitten, "lives": 9, "weeks": 1}, **named) == []
    assert set(errors(ref("Pet"), {}, **named)) == {"/kind"}
    schema = located("Pet", named)
    sample = Sampler(schema.definitions).sample(schema.value)
    assert sample in ({"kind": cat, "lives": 1}, {"kind": kitten, "lives": 1, "weeks": 1})


def test_only_a_mapping_or_an_enum_rules_out_a_tag():
    assert errors(ref("Pet"), {"kind": "cat"}, **family()) == []
    assert errors(ref("Pet"), {"kind": "cat"}, **family({"enum": ["cat", "dog"]})) == []
    assert errors(ref("Pet"), {"kind": "Pet"}, **family(mapping=MAPPING)) == []
    assert errors(ref("Pet"), {"kind": "cat"}, **family(mapping=MAPPING)) == ["/kind"]


def test_a_mapped_subtype_has_its_tag_wherever_it_is_named():
    either, named = {"oneOf": [ref("Dog"), ref("Fish")]}, family(mapping=MAPPING)
    assert errors(either, {"kind": "d", "bark": 1}, **named) == []
    assert errors(either, {"kind": "d"}, **named) == ["/bark"]


def test_the_type_of_a_base_has_its_subtypes_fields():
    options = SchemaTypes().of(located("Pet", family(mapping=MAPPING))).alternatives
    assert {name for each in options for name in each.fields} == {"kind", "lives", "bark", "weeks"}
    assert all(each.members is None for each in options)
