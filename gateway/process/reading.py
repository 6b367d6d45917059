"""Records when the configuration file was read, so that a worker that starts later can tell what it has missed."""

from dataclasses import dataclass
from pathlib import Path

from gateway.config.document import Document
from gateway.model.root import LimitsConfig
from gateway.resilience import clock
from gateway.sources import Sources


@dataclass(frozen=True)
class Reading:
    """One attempt to load the file. It satisfies every request to reload that was made before `at`."""

    at: float
    sources: Sources
    problems: tuple[str, ...] = ()

    @classmethod
    def begin(cls, file: Path) -> "Reading":
        """Call this before the file is read, so that a change made meanwhile counts as unread."""
        sources = Sources()
        sources.add(file)
        return cls(clock.now(), sources)


@dataclass(frozen=True)
class Loaded:
    """A configuration that is in force, and the time at which its file was read."""

    at: float
    document: Document
    sources: Sources
    limits: LimitsConfig
