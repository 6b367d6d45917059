"""The styles of an operation's parameters and form fields."""

from collections.abc import Iterator

from gateway.openapi.document import Operation, json_content
from gateway.openapi.normal import Located, closure
from gateway.openapi.query import kinds_in
from gateway.openapi.styles import STYLES, Style, Styles

_FORM, _MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"


def styles_in(operation: Operation) -> Styles:
    """Only of those for which it matters. Raises NotUnderstood."""
    styles: Styles = {place: {} for place in (*STYLES, "form", "multipart")}
    for each in operation.parameters():
        name, place = each.value["name"], each.value["in"]
        content = json_content(each)
        schema = (content or each).child("schema")
        style, kinds = Style("json", False) if content else Style.of(each.value, place), kinds_in(schema)
        is_written = not kinds and each.value.keys() & {"style", "explode"}
        if kinds & {"array", "object"} or is_written or style.name in ("label", "matrix", "json"):
            fields = tuple(field for part in _parts(schema) for field in part.value.get("properties", ()))
            style = style._replace(parameter=name, fields=fields if "object" in kinds else None)
            styles[place][name.lower() if place == "header" else name] = style
    for kind, form in operation.request_body().child("content").members().items():
        if kind.lower().startswith(_MULTIPART):
            styles["multipart"] |= {name: Style("json", False, name) for name in _json_parts(form)}
        for name, each in form.child("encoding").members().items() if kind.lower().startswith(_FORM) else ():
            if each.value.keys() & {"style", "explode"}:
                styles["form"][name] = Style.of(each.value)._replace(parameter=name)
            elif _is_json(each):
                styles["form"][name] = Style("json", False, name)
    return styles


def _json_parts(form: Located) -> Iterator[str]:
    """A part that holds objects is JSON, unless its `encoding` gives a style or another type."""
    schema, encodings = form.child("schema"), form.child("encoding").members()
    yield from (name for name, each in encodings.items() if _is_json(each))
    for part in _parts(schema):
        for name, member in part.child("properties").members().items():
            if name not in encodings or not encodings[name].value.keys() & {"style", "explode", "contentType"}:
                items = [each.child("items") for each in _parts(member)]
                if any(each.value and "object" in kinds_in(each) for each in (member, *items)):
                    yield name


def _is_json(encoding: Located) -> bool:
    return "json" in str(encoding.value.get("contentType"))


def _parts(schema: Located) -> list[Located]:
    return [schema._replace(value=each) for each in closure([schema.value], schema.definitions.schemas).values()]
