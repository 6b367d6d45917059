"""Steps over a list: one call for each item, or one for each batch of the items' keys.

An outcome is a call's value, or the error that it ended in if the step's fallback covers that.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

from gateway.core.steps import StepCall, StepHandler
from gateway.features.compose.call import RequestTemplate
from gateway.features.compose.graph import Graph, Run
from gateway.features.compose.parts import NOTHING, Shape
from gateway.features.compose.step import Recovery
from gateway.http.context import Degraded
from gateway.http.errors import BadBody, reason_of
from gateway.templates.comparing import is_true
from gateway.templates.expression import BadValue, Expression, Scope
from gateway.templates.selectors import failure_of, record_needs, scope_needs
from gateway.templates.url import scalar
from gateway.values import as_text, encode
from gateway.values.needs import DECODED, Needs, of_items, of_values

EXCESS = 10
"""A list this many times `max_items` fails the request, even if its step has a fallback."""


class _CutShort(Exception):
    """A step that writes has more items than `max_items`, so it writes none of them."""


@dataclass(frozen=True)
class Each:
    items: Expression
    template: RequestTemplate
    inner: StepHandler
    """Makes one call, and returns its outcome."""
    recovery: Recovery
    concurrency: int
    max_items: int
    join: str | bool
    writes: bool
    when: Expression | None
    """Chooses the items that are called for."""
    picks_by_item: bool
    """Whether equal requests may give each item another value."""

    async def run(self, call: StepCall) -> Any:
        try:
            items = self._items(call)
        except BadValue as error:
            return await self.recovery.whole_step(call, error)
        self._refuse_excess(len(items))
        verdicts = [self._verdict(self.when, call, item) for item in items] if self.when else None
        chosen = items if verdicts is None else list(compress(items, verdicts))
        if self.join and not {dict}.issuperset(map(type, chosen)):
            problem = "has an item that is not an object, so nothing can be joined to it"
            return await self.recovery.whole_step(call, BadValue(self.items, problem))
        try:
            values = await (self._values(call, items) if verdicts is None else self._some(call, items, verdicts))
        except _CutShort:
            return await self.recovery.whole_step(call, self._too_many())
        results = self._joined(chosen, values)
        if verdicts is None:
            return results
        rest = iter(results)
        return [
            next(rest) if verdict else item if self.join else None
            for item, verdict in zip(items, verdicts, strict=True)
        ]

    def _verdict(self, when: Expression, step: StepCall, item: Any) -> bool | Exception:
        try:
            return is_true(when.evaluate({**step.scope, "item": item}))
        except BadValue as error:
            return self._covered(error)

    async def _some(self, step: StepCall, items: list[Any], verdicts: list[bool | Exception]) -> list[Any]:
        """The values of the items that are not skipped. One whose `when` failed has its fallback."""
        pairs = [(item, verdict) for item, verdict in zip(items, verdicts, strict=True) if verdict]
        called = iter(await self._values(step, [item for item, verdict in pairs if verdict is True]))
        return [
            next(called)
            if verdict is True
            else await self._value(StepCall(step.state, {**step.scope, "item": item}, step.step), verdict)
            for item, verdict in pairs
        ]

    def _joined(self, items: list[Any], values: list[Any]) -> list[Any]:
        if self.join is True:
            if not all(isinstance(value, dict | None) for value in values):
                raise BadBody("A response is not an object, so it cannot be merged into its item.")
            return [{**item, **(value or {})} for item, value in zip(items, values, strict=True)]
        return [{**item, self.join: value} for item, value in zip(items, values, strict=True)] if self.join else values

    def _items(self, call: StepCall) -> list[Any]:
        items = self.items.evaluate(call.scope)
        if items is None:
            return []
        if isinstance(items, str) and self.items.from_client:  # a parameter that was given once
            items = [items]
        if not isinstance(items, list):
            raise BadValue(self.items, "is not a list", items)
        return items

    async def _values(self, step: StepCall, items: list[Any]) -> list[Any]:
        """Equal requests are sent once if their method is safe. Equal writes are each sent."""
        calls = [StepCall(step.state, {**step.scope, "item": item}, step.step) for item in items]
        step.state.repeats *= len(calls) or 1
        distinct: dict[object, tuple[int, StepCall]] = {}
        slots: list[int | Exception] = []
        for number, call in enumerate(calls[: self.max_items]):
            try:
                request = self.template.request_of(call)
            except BadValue as error:
                slots.append(self._covered(error))
            else:
                item = self.picks_by_item and encode(items[number])
                key = (request.target, tuple(request.headers), request.body, item) if request.is_safe else number
                slots.append(distinct.setdefault(key, (len(distinct), call))[0])
        if len(calls) > self.max_items:
            slots += [self._cut_short(step)] * (len(calls) - self.max_items)
        outcomes = await self._fan_out(step, [call for _, call in distinct.values()])
        return [
            await self._value(call, slot if isinstance(slot, Exception) else outcomes[slot])
            for call, slot in zip(calls, slots, strict=True)
        ]

    async def _fan_out(self, step: StepCall, calls: Sequence[StepCall]) -> list[Any]:
        outcomes: list[Any] = [None] * len(calls)

        async def job(number: int) -> None:
            outcomes[number] = await self.inner(calls[number])

        if failed := await Run(Graph([()] * len(calls)), job, self.concurrency).finish():
            raise failed.take()
        step.response = calls[0].response if calls else None
        return outcomes

    def _covered(self, error: Exception) -> Exception:
        """The error as an outcome. One that has no fallback ends the step at once, before any call is made."""
        if not self.recovery.covers(error):
            raise error
        return error

    def _cut_short(self, step: StepCall) -> Exception:
        """The outcome of each item past `max_items`."""
        if self.writes:
            raise _CutShort
        error = self._covered(self._too_many())
        step.incomplete(reason_of(error), "fallback")
        return error

    def _refuse_excess(self, count: int) -> None:
        """Each item past `max_items` costs a fallback, and that work needs a bound too."""
        if count > self.max_items * EXCESS:
            raise self._too_many()

    def _too_many(self) -> Exception:
        return BadValue(self.items, f"has more than {self.max_items} items")

    async def _value(self, call: StepCall, outcome: Any) -> Any:
        value = await self.recovery.value(outcome, call) if isinstance(outcome, Exception) else outcome
        return None if value is NOTHING else value


def _selected(selector: Expression, records: list[Any], scope: Scope) -> list[Any]:
    try:
        return [selector.evaluate(record, scope) for record in records]
    except BadValue as error:
        raise failure_of(selector, error) from None


@dataclass(frozen=True)
class Index:
    """Reads a batch's response as records by key. It is a list of records, or an object with a record for each key."""

    records: Expression | None
    match: Expression
    shape: Shape
    many: bool
    """Whether a key's value is the list of all its records."""

    def needs(self, wanted: Needs) -> Needs:
        """What is needed of the response, given what is needed of each key's value."""
        value = self.shape.needs(wanted)
        record = self.shape.needs(wanted.item) if self.many else value
        records = of_items(record | record_needs(self.match, DECODED)) | of_values(value)
        return records if self.records is None else record_needs(self.records, records)

    def scope_needs(self, wanted: Needs) -> Needs:
        """What is needed of `$`."""
        needs = self.shape.scope_needs(wanted | wanted.item) | scope_needs(self.match, DECODED)
        return needs if self.records is None else needs | scope_needs(self.records, DECODED)

    def apply(self, body: Any, scope: Scope) -> dict[str, Any]:
        if body is NOTHING:
            return {}
        records = body if self.records is None else _selected(self.records, [body], scope)[0]
        if isinstance(records, list):
            return self._by_key(_selected(self.match, records, scope), self.shape.apply_each(records, scope))
        if not isinstance(records, dict):
            raise BadBody("The response to a batch is neither a list nor an object.")
        return {key: self.shape.apply(record, scope) for key, record in records.items()}

    def _by_key(self, keys: list[Any], records: list[Any]) -> dict[str, Any]:
        pairs = zip(keys, records, strict=True)
        if self.many:
            lists: dict[str, list[Any]] = {}
            for key, record in pairs:
                if key is not None:
                    lists.setdefault(as_text(key), []).append(record)
            return lists
        found = {as_text(key): record for key, record in pairs if key is not None}
        if len(found) < len(keys) and len(found) < len(keys) - keys.count(None):
            raise BadBody("Two records of a batch have the same key. `batch.many: true` gives a list for each key.")
        return found


@dataclass(frozen=True)
class Batch(Each):
    """An item's `key` may be a list of keys, and its value is then the list of their records."""

    key: Expression
    size: int
    many: bool
    may_lack: bool
    """Whether a key with no record is as expected, and not a gap in the value."""

    async def _values(self, step: StepCall, items: list[Any]) -> list[Any]:
        distinct: dict[str, Any] = {}
        scope = dict(step.scope)
        wanted = [self._keys(scope, item, distinct) for item in items]
        count = sum([len(keys) if type(keys) is list else 1 for keys in wanted])
        self._refuse_excess(count)
        step.state.repeats *= count or 1
        outcomes = await self._outcomes(step, distinct)
        if set(map(type, wanted)) == {str}:
            records = [outcomes[text] for text in wanted]
            if not any(issubclass(kind, Exception) for kind in set(map(type, records))):
                return records  # the usual case, without a coroutine for each item

        async def record(item: Any, text: Any) -> Any:
            outcome = outcomes[text] if isinstance(text, str) else text
            if not isinstance(outcome, Exception):
                return outcome
            return await self._value(
                StepCall(step.state, {**step.scope, "item": item, "key": distinct.get(text)}, step.step), outcome
            )

        return [
            [await record(item, text) for text in texts] if isinstance(texts, list) else await record(item, texts)
            for item, texts in zip(items, wanted, strict=True)
        ]

    def _keys(self, scope: dict[str, Any], item: Any, distinct: dict[str, Any]) -> Any:
        """The text of the item's key, or a list of them, or else the error. Each key is added to `distinct`."""
        scope["item"] = item
        try:
            keys = self.key.evaluate(scope)
            return [self._text(key, distinct) for key in keys] if type(keys) is list else self._text(keys, distinct)
        except BadValue as error:
            return self._covered(error)

    def _text(self, key: Any, distinct: dict[str, Any]) -> str | None:
        if key is None:
            return None
        text = str(key) if type(key) in (int, str) else scalar(key, self.key)
        distinct[text] = key
        return text

    async def _outcomes(self, step: StepCall, distinct: dict[str, Any]) -> dict[str, Any]:
        """Each key's record or error, by the key's text."""
        texts, found = list(distinct), {}
        if len(texts) > self.max_items:
            found = dict.fromkeys(texts[self.max_items :], self._cut_short(step))
            del texts[self.max_items :]
        batches = [texts[start : start + self.size] for start in range(0, len(texts), self.size)]
        calls = [self._call(step, batch, distinct) for batch in batches]
        sent = iter(await self._fan_out(step, [call for call in calls if isinstance(call, StepCall)]))
        for batch, call in zip(batches, calls, strict=True):
            outcome = next(sent) if isinstance(call, StepCall) else call
            if isinstance(outcome, Exception):
                found |= dict.fromkeys(batch, outcome)
            else:
                assert isinstance(call, StepCall)
                absent = None if outcome.keys() >= (call.keys or {}).keys() else self._absent(call)
                found |= {text: outcome.get(text, absent) for text in batch}
            if isinstance(call, StepCall):
                found |= call.known
        return found

    def _absent(self, call: StepCall) -> Any:
        """The outcome of a key that the response has no record for."""
        if self.many:
            return []
        if self.recovery.fallback is not None:
            if not self.may_lack:
                call.incomplete("bad_body", "fallback")
            return BadBody("The response lacks a key.")
        if not self.may_lack and Degraded(call.step, "truncated", "partial") not in call.state.degraded:
            call.incomplete("missing")
        return None

    def _call(self, step: StepCall, texts: list[str], distinct: dict[str, Any]) -> StepCall | Exception:
        call = StepCall(step.state, step.scope, step.step, keys={text: distinct[text] for text in texts})
        try:
            self.template.request_of(call)
        except BadValue as error:
            return self._covered(error)
        return call
