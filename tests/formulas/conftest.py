import pytest


@pytest.fixture(autouse=True)
def _each_test_has_its_own_formulas(forget_definitions):
    pass
