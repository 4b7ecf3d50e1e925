import json
from collections import Counter
from math import prod

from ckgen.catalog.workloads import problem_of
from ckgen.system.files import checksum
from ckgen.tensors.dtypes import BYTES
from ckgen.timing.survey import survey_rows


def test_a_seed_always_draws_the_same_problems():
    rows = survey_rows(204, seed=1)
    assert rows[0] == {"set": "rows", "op": "layernorm", "dtype": "bf16", "shape": [2304, 8192]}
    assert checksum(json.dumps(rows, sort_keys=True))[:16] == "a93abc4ef55f8ad4"
    assert survey_rows(20, seed=1) == rows[:20] != survey_rows(20, seed=2)
    kinds = Counter(row["set"] for row in rows)
    assert (len(kinds), kinds["rows"], kinds["axis"], kinds["view"]) == (12, 36, 24, 12)


def test_every_row_is_a_problem_of_about_the_size_asked():
    for most in (96 << 20, 1 << 16):
        for row in survey_rows(68, seed=3, most_bytes=most):
            assert problem_of(row).has_work
            assert most // 6 < prod(row["shape"]) * BYTES[row["dtype"]] <= most
