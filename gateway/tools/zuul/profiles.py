"""Selects and merges the documents that apply to the active Spring profiles."""

import re
from collections.abc import Collection, Sequence

from gateway.tools.zuul.entries import Document, Entry, Note
from gateway.tools.zuul.settings import Settings


def merge(files: Sequence[Sequence[Document]], asked: Sequence[str]) -> Settings:
    """Merge the active documents. A later file wins, and within a file a profile's document wins over a plain one."""
    plain = Settings([document for documents in files for document in documents if not _profile_condition(document)])
    active = _active(plain, [document for documents in files for document in documents], asked)
    conditioned = [
        (document, _profile_condition(document))
        for documents in files
        for document in sorted(documents, key=lambda document: _rank(document, active))
    ]
    chosen: list[Document] = []
    skipped: list[Note] = []
    for document, condition in conditioned:
        if not condition or _is_satisfied(condition, active):
            chosen.append(document)
        else:
            skipped.append(
                condition[0].note("this document is left out, since its profile is not active; see --profile")
            )
    settings = Settings(chosen)
    named = {name for _, condition in conditioned for name in _names_in(condition)}
    for name in asked:
        if name not in named and not plain.under(f"spring.profiles.group.{name}"):
            settings.add_note(
                Note("no document is for this profile; name its file too, if it has one", f"--profile {name}")
            )
    for note in (*plain.notes, *skipped):
        settings.add_note(note)
    return settings


def _profile_condition(document: Document) -> list[Entry]:
    entries = Settings([document]).listed("spring.config.activate.on-profile", "spring.profiles")
    return [entry for entry in entries if entry.value]


def _names_in(condition: Sequence[Entry]) -> set[str]:
    return {name for entry in condition for name in re.split(r"[\s,!&|()]+", entry.value)}


def _rank(document: Document, active: Sequence[str]) -> int:
    """Under `spring.profiles`, the profile that became active later wins. Under `on-profile`, the later document."""
    condition = _profile_condition(document)
    if not condition:
        return -1
    names = _names_in([entry for entry in condition if entry.key[1] == "profiles"])
    return next((at for at, name in enumerate(active) if name in names), 0)


def _active(plain: Settings, documents: Sequence[Document], asked: Sequence[str]) -> list[str]:
    """The active profiles, in Spring Boot 2.3's order: those that a profile's document includes come right after it."""

    def names(key: str) -> list[str]:
        return [name for _, name in plain.items(plain.listed(f"spring.profiles.{key}"))]

    def included(by: Sequence[Document]) -> list[str]:
        return [name for each in by for _, name in plain.items(Settings([each]).listed("spring.profiles.include"))]

    conditioned = [(document, _profile_condition(document)) for document in documents]
    waiting = included([document for document, condition in conditioned if not condition])
    waiting = [*waiting, *(asked or names("active"))] or names("default") or ["default"]
    active: list[str] = []
    while waiting:
        if (name := waiting.pop(0)) not in active:
            active.append(name)
            known = [*active, *waiting]
            own = [each for each, when in conditioned if name in _names_in(when) and _is_satisfied(when, known)]
            waiting[:0] = [*names(f"group.{name}"), *included(own)]
    return active


def _is_satisfied(condition: Sequence[Entry], active: Collection[str]) -> bool:
    """Whether any of the profile expressions is true. Each is made of names, `!`, `&` and `|`."""
    for entry in condition:
        if re.search(r"[()$]", entry.value):
            raise entry.error("expected profile names with , ! & or |, and no parentheses or placeholders")
    choices = (choice for entry in condition for choice in re.split("[,|]", entry.value))
    return any(
        all((term.lstrip("! ") in active) != term.startswith("!") for term in map(str.strip, choice.split("&")))
        for choice in choices
    )
