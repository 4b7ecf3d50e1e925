"""A user's names do not collide with a kernel's, and a mistake in a template is shown where it is."""

import re
from dataclasses import replace

import numpy as np
import pytest

import ckgen
from ckgen.builder import codegen
from ckgen.builder.cache import compile_ahead, compiled
from ckgen.extend import InputError, Operand, Operator, Space, register_operator
from tests.operators.harness import CPU

pytestmark = pytest.mark.usefixtures("forget_definitions")

TEMPLATE = """\
{# A comment
   of two lines. #}
{% include "ops/inverse_root.hip" %}
#define SCALED(v) \\
{% if true %}
    (v * e.step)
{% endif %}

struct Op : Steps {
    struct State { Real sum = 0; };
    struct Row { Real sum; };
{% for unused in range(3) %}
    using Unused{{ unused }} = int;
{% endfor %}
    static DEVICE void add(State& state, const Element& e) { state.sum += e.length * e.take; }
    static DEVICE State merge(const State& a, const State& b) { return {a.sum + b.sum}; }
    static DEVICE Row finish(const State& state, Element&) { return {state.sum}; }
    static DEVICE void apply(Element& e, const Row& row) { e.blocks = SCALED(row.sum) + e.rows + e.read; }
};"""
OPERANDS = (
    Operand("length"),
    Operand("take", fill=1.0),
    Operand("rows", "kept"),
    Operand("read", "weights"),
    Operand("blocks", output=True),
)


def space(length, take, rows, read, *, step=1.0):
    return Space(length.shape, reduced=(1,), weights=(1,))


def define(folder, template=TEMPLATE, operands=OPERANDS):
    (folder / "named.hip").write_text(template)
    register_operator(Operator("named", "named.hip", operands, space, lambda v: {}, folder=folder))


def test_operands_and_scalars_may_have_the_names_of_a_kernel_s_arguments(tmp_path):
    define(tmp_path)
    x, rows, read = np.arange(32, dtype="f4").reshape(4, 8), np.arange(4, dtype="f4"), np.ones(8, "f4")
    instances = [ckgen.instance("named", kernel, "f32") for kernel in ("row", "packed", "sweep", "split")]
    assert not compile_ahead(instances, jobs=1)
    for instance in instances:
        problem = ckgen.problem("named", x, x, rows, read, step=2.0)
        result = ckgen.Registry.from_instances([instance], CPU).plan(problem)(x, x, rows, read)
        assert np.array_equal(result, (2 * (x * x).sum(1) + rows)[:, None] + read)


@pytest.mark.parametrize("name", ["count", "index", "new"])
def test_a_name_that_cannot_work_is_refused_when_defined(tmp_path, name):
    with pytest.raises(InputError, match=f'named cannot use the name "{name}"'):
        define(tmp_path, operands=(*OPERANDS, Operand(name, output=True)))
    define(tmp_path, operands=(*OPERANDS, Operand(name, output=True, field="other")))


@pytest.mark.parametrize("target", [CPU, "gfx942", "sm_90"])
def test_a_compiler_s_error_names_the_template_s_line(tmp_path, target):
    define(tmp_path, TEMPLATE.replace("e.rows", "e.absent"))
    with pytest.raises(ckgen.CkgenError, match=r"named\.hip[:(]18\b.*error"):
        compiled(replace(ckgen.instance("named", "sweep", "f32"), target=target))


def test_other_lines_keep_their_numbers_in_the_whole_source(tmp_path):
    define(tmp_path)
    lines = enumerate(codegen.source(ckgen.instance("named", "sweep", "f32")).splitlines(), 1)
    returns = {number: line for number, line in lines if line.endswith('"kernel.hip"')}
    assert returns and all(line == f'#line {number + 1} "kernel.hip"' for number, line in returns.items())


@pytest.mark.parametrize("mistake", ["{{ absent }}", "{{ 1 // 0 }}", "{{ 1 + }}"])
def test_jinja_s_error_names_the_template_s_line(tmp_path, mistake):
    define(tmp_path, TEMPLATE.replace("e.rows", mistake))
    with pytest.raises(ckgen.CkgenError, match=re.escape(f"{tmp_path}/named.hip:18: ")):
        codegen.source(ckgen.instance("named", "sweep", "f32"))
