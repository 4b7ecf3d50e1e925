import pytest

from ckgen.operators.operator import OPERATORS
from ckgen.plugins import redefined
from tests.operators.synthetic.operators import SYNTHETIC


@pytest.fixture
def define(monkeypatch):
    """Registers operators for one test, beside the synthetic ones."""

    def register(*operators):
        for operator in operators:
            monkeypatch.setitem(OPERATORS, operator.name, operator)
        redefined()

    register(*SYNTHETIC.values())
    yield register
    redefined()
