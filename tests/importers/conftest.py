import pytest

from tests.importers.old_admin import OldDatabase


@pytest.fixture
def old(mysql):
    return OldDatabase(mysql.new_database())
