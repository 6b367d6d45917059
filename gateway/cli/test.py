"""The `test` command."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.options import File
from gateway.config import ConfigError
from gateway.config.stand_ins import load_without_secrets
from gateway.model.root import Config
from gateway.tools.test import report
from gateway.tools.test.coverage import Unreached
from gateway.tools.test.reading import Written, files_in, read_tests
from gateway.tools.test.running import Runner

_MAX_UNREACHED = 20


def test(
    file: File,
    tests: Annotated[list[Path], typer.Argument(metavar="TESTS...", help="Files of tests, or folders of them.")],
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a JUnit XML report.")] = None,
    unreached: Annotated[bool, typer.Option("--unreached", help="List all that no test reached.")] = False,
) -> None:
    """Run tests against stubs of the upstreams. It needs no port, service or secret."""
    config, stand_ins = load_without_secrets(file)
    runner, results = Runner(config), []
    for each in _read(tests, config):
        results.append(result := runner.run(each))
        if result.failures:
            typer.echo(report.explained(result, runner.plan) + "\n")
    if stand_ins:
        typer.echo(f"Not set, so given made-up values: {', '.join(stand_ins)}\n")
    for line in _unreached(list(runner.plan.unreached()), None if unreached else _MAX_UNREACHED):
        typer.echo(config.variables.hide(line))
    failed = sum(bool(result.failures) for result in results)
    typer.echo(f"{len(results) - failed} passed" + f", {failed} failed" * bool(failed))
    if junit:
        _write(junit, report.junit(results, runner.plan))
    raise typer.Exit(1 if failed else 0)


def _read(paths: list[Path], config: Config) -> list[Written]:
    """Every file's mistakes are reported, before any test runs."""
    tests, errors = [], []
    for path in files_in(paths):
        try:
            tests += read_tests(path, config)
        except ConfigError as error:
            errors.append(str(error))
    if errors:
        typer.echo("\n".join(errors), err=True)
        raise typer.Exit(1)
    return tests


def _unreached(found: list[Unreached], limit: int | None) -> Iterator[str]:
    if not found:
        return
    yield "No test reached:"
    for each in sorted(found, key=lambda each: each.kind == "route")[:limit]:
        yield f"  {each.kind:<8}  {each.route}" + f": {each.what}" * bool(each.what)
    if limit and len(found) > limit:
        yield f"  ... and {len(found) - limit} more, which --unreached lists"
    yield ""


def _write(path: Path, content: bytes) -> None:
    try:
        if path.is_file() and path.stat().st_size and b"<testsuite" not in path.read_bytes():
            raise FileExistsError(0, "it is not a JUnit report")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        typer.echo(f"{path} was not written: {error.strerror}", err=True)
        raise typer.Exit(1) from None
