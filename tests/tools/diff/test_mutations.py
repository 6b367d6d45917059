import random

import pytest

from tests.tools.diff.mutations import EXAMPLES, Trial, mutants


@pytest.mark.parametrize("example", EXAMPLES)
def test_what_is_seen_is_reported_and_no_refactoring_is(example, tmp_path):
    trial = Trial(example, tmp_path / "mutant")
    verdicts = {each.name: trial.verdict(each) for each in random.Random(1).sample([*mutants(example)], 20)}
    assert {name: verdict for name, verdict in verdicts.items() if verdict.startswith("FALSE")} == {}
    assert {"reported for review", "a refactoring, not reported"} <= set(verdicts.values())
