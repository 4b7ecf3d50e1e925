import pytest

from ckgen.operators.table import DEFINITIONS
from ckgen.operators.users import hand_written
from ckgen.plugins import redefined
from tests.operators.synthetic.operators import SYNTHETIC


@pytest.fixture
def define(monkeypatch):
    """Registers operators for one test, beside the synthetic ones."""

    def register(*operators):
        for operator in operators:
            monkeypatch.setitem(DEFINITIONS, operator.name, hand_written(operator))
        redefined()

    register(*SYNTHETIC.values())
    yield register
    redefined()
