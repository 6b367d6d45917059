"""The styles of an operation's parameters and form fields."""

from gateway.openapi.document import Operation, json_content
from gateway.openapi.normal import closure
from gateway.openapi.query import kinds_in
from gateway.openapi.styles import STYLES, Style, Styles

_FORM = "application/x-www-form-urlencoded"


def styles_in(operation: Operation) -> Styles:
    """Only of those for which it matters. Raises NotUnderstood."""
    styles: Styles = {place: {} for place in (*STYLES, "form")}
    for each in operation.parameters():
        name, place = each.value["name"], each.value["in"]
        content = json_content(each)
        schema = (content or each).child("schema")
        style, kinds = Style("json", False) if content else Style.of(each.value, place), kinds_in(schema)
        if kinds & {"array", "object"} or style.name in ("label", "matrix", "json"):
            parts = closure([schema.value], schema.definitions.schemas).values()
            fields = tuple(field for part in parts for field in part.get("properties", ()))
            style = style._replace(parameter=name, fields=fields if "object" in kinds else None)
            styles[place][name.lower() if place == "header" else name] = style
    for name, each in operation.request_body().child("content").child(_FORM).child("encoding").members().items():
        if each.value.keys() & {"style", "explode"}:
            styles["form"][name] = Style.of(each.value)._replace(parameter=name)
    return styles
