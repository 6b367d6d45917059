"""Pages that are asked for by their number, or by the offset of their first item."""

from gateway.features.pages.config import PagesConfig
from gateway.templates.expression import BadValue, Expression, Scope
from gateway.templates.url import whole_expression
from gateway.values import as_text


class Counting:
    def __init__(self, config: PagesConfig) -> None:
        self._start, self._counts_items, self._size = config.first or 0, config.next == "offset", config.size
        self._total = whole_expression(source) if (source := config.total or config.total_pages) else None
        self._totals_items = config.total is not None

    def following(self, pages: int, items: int) -> int:
        """What asks for the next page, after so many pages and items."""
        return self._start + (items if self._counts_items else pages)

    def remains(self, scope: Scope, pages: int, items: int, on_page: int) -> bool | None:
        """Whether the total says that more is to come. None if there is no total, as an empty page need have none."""
        if self._total is None or ((total := self._total.evaluate(scope)) is None and not on_page):
            return None
        if not items and not self._totals_items:  # an empty list may be said to have one page or none
            return _whole_number(total, self._total) > 1
        return (items if self._totals_items else pages) < _whole_number(total, self._total)

    def is_short(self, on_page: int) -> bool:
        return self._size is not None and on_page < self._size


def _whole_number(value: object, expression: Expression) -> int:
    """A header's or XML's is text."""
    text = as_text(value).removesuffix(".0")
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise BadValue(expression, "is not a whole number", value)
    return int(text)
