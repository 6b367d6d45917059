import pytest

from tests.tools.zuul.importing import Importer


@pytest.fixture
def zuul(tmp_path):
    return Importer(tmp_path)
