"""Replays a drill that has `${NAME}` for each variable's value, so that it ends alike whatever the values are."""

from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from gateway.model.root import Config
from gateway.tools.drill.file import Asked, Outcome, Recording
from gateway.tools.drill.replay import replay
from gateway.values.variables import Variables


async def outcomes(config: Config, asked: Asked, recordings: Sequence[Recording]) -> list[Outcome]:
    """An upstream's echo of a value stays `${NAME}`, unless the gateway compares it with the value."""
    restore, compared = config.variables.restore, config.variables.compared.restore
    asked = replace(
        asked,
        target=restore(asked.target, escape=quote),
        headers=restore(asked.headers),
        body=restore(asked.body),
        claims=restore(asked.claims),
    )
    recordings = [
        replace(each, headers=compared(each.headers), body=compared(each.body), text=compared(each.text))
        for each in recordings
    ]
    return [_changed(outcome, config.variables.hide) for outcome in await replay(config, asked, recordings)]


def comparable(outcome: Outcome, variables: Variables) -> Outcome:
    return _changed(outcome, lambda part: variables.neutral(variables.compared.restore(part)))


def _changed(outcome: Outcome, change: Callable[[Any], Any]) -> Outcome:
    """With `change` applied to each part that can hold a variable's value."""
    parts = ("body", "unrecorded", "writes", "lost", "changed", "added")
    return replace(outcome, **{name: change(getattr(outcome, name)) for name in parts})
