"""The settings of each."""

from gateway.core.types import Count, Section, Selector, WholeTemplate


class BatchConfig(Section):
    """Asks for many items in one call, and matches the records in the response to them by key."""

    key: WholeTemplate = "{{ item }}"
    """An item's key, or a list of its keys."""
    param: str | None = None
    """The query parameter that carries the keys, joined by commas. Without it, use `keys` in a template."""
    match: Selector = "id"
    """A record's key, as a JMESPath expression over the record."""
    records: Selector | None = None
    """Where the records are in the response, if they are not the whole of it."""
    many: bool = False
    """A key may have any number of records, and its value is the list of them. Without this, two are a failure."""
    size: Count = 100
    """The most keys in one call."""
