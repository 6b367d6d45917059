from dataclasses import replace

import pytest

from eats.exercises.experiments import EXPERIMENTS, NEED_AB
from eats.exercises.lab import Lab, open_lab

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def lab():
    with open_lab(speed=1, say=print) as lab:
        yield lab


# Each is as fast as it can be while its shortest timeout leaves a busy machine time to answer.
@pytest.mark.parametrize(
    ("name", "speed"),
    [("retry", 10), ("backoff", 30), ("breaker", 4), ("fallback", 4), ("slow-monolith", 4), ("wait", 1)],
)
def test_an_experiment_agrees_with_the_chapter(lab, program, name, speed):
    if name in NEED_AB:
        program("ab")
    findings = list(EXPERIMENTS[name](replace(lab, speed=speed)))
    assert findings
    assert [finding for finding in findings if not finding.agrees] == []


def test_an_experiment_notices_a_result_that_differs(lab, program, monkeypatch):
    program("ab")
    monkeypatch.setattr(Lab, "slow_down", lambda *arguments: None)
    differing = {finding.subject for finding in EXPERIMENTS["breaker"](lab) if not finding.agrees}
    assert differing == {"answers", "calls to distance"}


def test_the_command_shows_our_figures_beside_the_chapters(eats, program):
    program("ab")
    result = eats("exercise", "unprotected", "--speed", 100, EATS_FAULTS_MONOLITO='{"status": 500}')
    assert result.returncode == 0, result.stdout + result.stderr
    assert "mean 15133" in result.stdout
    assert "100 x 200" in result.stdout


def test_the_command_says_how_to_get_ab(eats, tmp_path):
    result = eats("exercise", "breaker", PATH=str(tmp_path))
    assert result.returncode == 1
    assert "apache2-utils" in result.stderr
