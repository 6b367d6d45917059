import textwrap

import pytest
from typer.testing import CliRunner

from gateway.cli import app


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs `gateway test` on a configuration and a list of tests, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(config, tests, *options):
        (tmp_path / "g.yaml").write_text("version: 1\n" + textwrap.dedent(config))
        whole = tests if isinstance(tests, bytes) else f"version: 1\ntests:\n{textwrap.dedent(tests).strip()}".encode()
        (tmp_path / "t.yaml").write_bytes(whole)
        return CliRunner().invoke(app, ["test", "g.yaml", "t.yaml", *options], catch_exceptions=False)

    return run


@pytest.fixture
def passes(run):
    def passes(*arguments):
        result = run(*arguments)
        assert result.exit_code == 0, result.output
        return result.output

    return passes


@pytest.fixture
def fails(run):
    def fails(*arguments):
        result = run(*arguments)
        assert result.exit_code == 1, result.output
        return result.output

    return fails
