"""`gateway test` for pytest: the same tests, written in Python or read from their files."""

import os
from pathlib import Path
from typing import Any

from gateway.config.stand_ins import load_without_secrets
from gateway.tools.test.judging import Seen
from gateway.tools.test.matching import Call
from gateway.tools.test.reading import files_in, given_test, read_tests
from gateway.tools.test.report import explained
from gateway.tools.test.running import Result, Runner

__all__ = ["Call", "Seen", "Tester"]


class Tester:
    """Runs tests on a configuration file, with no port, service or secret. Each test has a gateway of its own.

    It runs its own event loop, on virtual time, so call it from a test that is not `async`.
    """

    __test__ = False  # or pytest would collect it, for its name

    def __init__(self, file: str | os.PathLike[str]) -> None:
        """Raises ConfigError."""
        self._runner = Runner(load_without_secrets(Path(file)).config)

    def run(self, request: dict[str, Any], **keys: Any) -> Seen:
        """Run one test, which has the keys of a test in a file, and give what was seen of its last request.

        `name` and `expect` may be left out. Raises AssertionError if it fails, and ConfigError for a mistake in it.
        """
        __tracebackhide__ = True
        test = given_test({"name": str(request.get("path")), "request": request, **keys}, self._runner.config)
        self._require([result := self._runner.run(test)])
        return result.seen[-1]

    def run_files(self, *paths: str | os.PathLike[str]) -> None:
        """Run files of tests, or folders of them. Raises AssertionError if a test fails, and ConfigError."""
        __tracebackhide__ = True
        if not paths:
            raise TypeError("name a file of tests")
        tests = [test for file in files_in([*map(Path, paths)]) for test in read_tests(file, self._runner.config)]
        self._require(list(map(self._runner.run, tests)))

    def _require(self, results: list[Result]) -> None:
        __tracebackhide__ = True
        if failures := [explained(result, self._runner.plan) for result in results if result.failures]:
            raise AssertionError("\n\n".join(failures))
