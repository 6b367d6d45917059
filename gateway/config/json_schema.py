"""The JSON Schema of a configuration file as it is written, before the files are merged."""

from functools import cache
from typing import Any

from gateway.model.root import Config

Json = dict[str, Any]

NEVER_DEFAULT = {
    "upstream": ("urls", "split", "sticky", "mirror"),
    "route": ("path", "match", "proxy", "compose", "respond"),
}


@cache
def json_schema() -> Json:
    """A default or a named step is part of a section, so it has the section's keys and requires none."""
    schema = Config.model_json_schema()
    sections = schema["$defs"]

    def part_of(name: str, without: tuple[str, ...]) -> Json:
        keys = {key: each for key, each in sections[name]["properties"].items() if key not in without}
        return {"type": "object", "properties": keys, "additionalProperties": False}

    for kind, name in (("upstream", "UpstreamConfig"), ("route", "RouteConfig")):
        sections["DefaultsConfig"]["properties"][kind] |= part_of(name, NEVER_DEFAULT[kind])
    step = part_of("StepConfig", ("use",)) | {"patternProperties": sections["StepConfig"]["patternProperties"]}
    schema["properties"]["steps"]["additionalProperties"] = step
    return schema
