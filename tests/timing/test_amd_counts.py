"""What gfx942 executes on the bandwidth-bound workloads. Without --full, the large ones have fewer rows."""

import pytest

from ckgen.catalog.workloads import problem_of, read_workloads
from ckgen.checks import Case
from ckgen.checks.samples import size_of
from ckgen.paths import WORKLOADS
from ckgen.selection.registry import shipped_registry
from ckgen.tensors.dtypes import BYTES
from ckgen.timing.counts import count

BANDWIDTH_BOUND = [each for each in read_workloads(WORKLOADS) if each.row["set"] in ("model", "fused")]
SMALL = 2**25  # elements


def most_load(row):
    """docs/amd.md says why a quantising layernorm is over the budget."""
    return 1.31 if row["op"] == "layernorm" and "quantize" in row else 1


def shortened(workload):
    """`row` and `map` execute the same for each element, however many rows there are."""
    row = workload.row
    kernel = shipped_registry("gfx942").select(workload.problem).kernel
    if kernel not in ("row", "map") or row.keys() & {"operands", "other"}:
        return workload.problem
    first, *others = row["shape"]
    return problem_of(row | {"shape": [max(2, first // 64), *others]})


def pytest_generate_tests(metafunc):
    full = metafunc.config.getoption("--full")
    chosen = [each for each in BANDWIDTH_BOUND if full or size_of(shortened(each)) <= SMALL]
    metafunc.parametrize("workload", chosen, ids=lambda workload: workload.label)


@pytest.mark.sampled(2, start=1)
def test_load_waves_and_reads(workload, full):
    registry = shipped_registry("gfx942")
    instance = registry.select(workload.problem)
    problem = workload.problem if full else shortened(workload)
    work = count(registry, Case(problem), instance)
    assert work.load <= most_load(workload.row)
    assert work.waves >= 8
    terms = problem.terms
    lead = terms.operands[terms.lead]
    length = terms["reduced.size"]
    is_contiguous = terms[f"{lead.field}.reduced.run"] % length == 0
    if is_contiguous and length * BYTES[problem.tensors[lead.name].dtype] <= 128 * 1024:
        assert work.reads[lead.name] == 1
