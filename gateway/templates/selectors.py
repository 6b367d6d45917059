"""An expression over a record, as in `pick`: `@` is the record, and `$` is the step's scope."""

from collections.abc import Iterable

from gateway.http.errors import GatewayError
from gateway.templates.expression import BadValue, Expression, expression
from gateway.templates.needs import Read, input_needs, reads_in
from gateway.values.needs import DECODED, Needs


def scope_reads(sources: Iterable[str | None]) -> set[Read]:
    return {read for source in sources if source for read in expression(source).root_reads}


def record_needs(selector: Expression, wanted: Needs) -> Needs:
    return input_needs(selector.tree, wanted)[0]


def scope_needs(selector: Expression, wanted: Needs) -> Needs:
    return input_needs(selector.tree, wanted)[1]


def failure_of(selector: Expression, error: BadValue) -> GatewayError:
    """A record is the upstream's, even if its fields are named as the request's parts are."""
    reads_record = list(reads_in(record_needs(selector, DECODED)))
    return error.as_upstream_failure() if reads_record else error.as_failure()
