"""The descriptions of keys in a JSON Schema."""

from pydantic import Field

from gateway.core.types import Section


class Base(Section):
    inherited: int = 1
    """From the base."""
    replaced: int = 2
    """Of the base's key only."""


class Inner(Base):
    replaced: int = 3
    with_: int = Field(4, alias="with")
    """On two
    lines."""


class Outer(Section):
    inner: Inner | None = None
    """A section."""


def test_each_key_is_described_by_the_docstring_under_its_field():
    schema = Outer.model_json_schema()
    keys = schema["properties"] | schema["$defs"]["Inner"]["properties"]
    assert {key: each.get("description") for key, each in keys.items()} == {
        "inner": "A section.",
        "inherited": "From the base.",
        "replaced": None,
        "with": "On two\nlines.",
    }
