import pytest

from gateway.config import ConfigError
from tests.features.login.site import ROUTES, text_of
from tests.virtual import load


def test_a_mistake_elsewhere_is_not_blamed_on_a_missing_login(tmp_path):
    with pytest.raises(ConfigError) as refusal:
        load(text_of(ROUTES + "access_log: maybe\n"), tmp_path)
    assert [each.keys for each in refusal.value.problems] == [("access_log",)]
