"""How a part of a plan reads each input. That follows from its strides, whatever it was declared to span.

An access belongs to the operator and not to the tile. The strides then choose it, and no tile set is
multiplied by the ways to broadcast.
"""

from collections.abc import Mapping

from ckgen.language.integers.symbols import same
from ckgen.operators.addressing import Access, Dense
from ckgen.operators.operand import Operand
from ckgen.operators.plan_parts import ACCESSES
from ckgen.operators.space import Space
from ckgen.problems.problem import Problem
from ckgen.problems.terms import Terms
from ckgen.tensors.dtypes import BYTES
from ckgen.tensors.specs import WIDEST_ACCESS, TensorSpec

Specs = Mapping[str, TensorSpec]  # with an axis for each of the space's
_LETTERS = {access: letter for letter, access in ACCESSES.items()}


def letters_of(
    full: TensorSpec,
    inputs: Specs,
    outputs: Specs,
    declared: Mapping[str, Operand],
    dims: tuple[int, ...],
    is_flat: bool,
) -> dict[str, str]:
    """Each input's letter, as operators/plan_parts.py has them, in a part that reduces `dims`."""
    specs = {name: spec for name, spec in {**outputs, **inputs}.items() if _is_plain(declared.get(name))}
    fields = {name: f"tensor{place}" for place, name in enumerate(specs)}
    strides = {fields[name]: _steps(spec) for name, spec in specs.items()} | {"full": _steps(full)}
    operands = [Operand("full"), *(Operand(name, "weights", field=field) for name, field in fields.items())]
    terms = Terms(Space(full.shape, dims, any_order=True), operands, {"full": full, **specs}, strides, False)
    long_axes = {axis for axis, length in enumerate(full.shape) if length != 1}
    letters = dict.fromkeys(inputs, "d")
    for name in inputs.keys() & specs.keys():
        moving = {axis for axis in long_axes if specs[name].shape[axis] != 1}
        spans = declared[name].spans if name in declared else "kept"
        if moving == long_axes and spans == "all":
            letters[name] = "a"
        elif not is_flat and moving.isdisjoint(dims) and (spans != "weights" or long_axes & {*dims}):
            letters[name] = "k"
        else:
            letters[name] = _LETTERS[
                _access(terms, fields[name], BYTES[specs[name].dtype], BYTES[full.dtype])
            ]
    return letters


def suits_declaration(problem: Problem, letters: Mapping[str, str]) -> bool:
    """Whether the inputs lie as the declared operator's tiles expect, so that a part would gain nothing."""
    terms = problem.terms
    has_plain_rows = terms["reduced.rank"] <= 1 and terms["depth.size"] == 1
    expected = {"all": "ad", "kept": "kd", "weights": "vud" if has_plain_rows else "d"}
    inputs = (operand for operand in problem.operands if not operand.output)
    return all(letters.get(operand.name, "n") in expected[operand.spans] for operand in inputs)


def _is_plain(operand: Operand | None) -> bool:
    return operand is None or operand.addressing == Dense()


def _steps(spec: TensorSpec) -> tuple[int, ...]:
    return tuple(
        0 if length == 1 else stride for length, stride in zip(spec.shape, spec.strides, strict=True)
    )


def _access(terms: Terms, field: str, size: int, full_size: int) -> Access:
    """Vectors follow a row that is contiguous, and else the lines across rows."""
    width = WIDEST_ACCESS // full_size
    is_contiguous = terms["reduced.size"] > 1 and same(terms["full.reduced.run"], terms["reduced.size"])
    along = f"{field}.{'reduced' if is_contiguous else 'line'}"
    if terms[f"{along}.stride"] == 1:
        is_aligned = terms[f"{along}.align"] >= min(WIDEST_ACCESS, width * size)
        is_steady = not is_contiguous and terms["depth.size"] > 1 and terms[f"{field}.depth.period"] == 1
        return Access(1, bool(terms[f"{along}.run"] % width == 0 and is_aligned), bool(is_steady))
    repeat = terms[f"{along}.repeat"]
    return Access(0, bool(repeat % width == 0)) if repeat >= width else Access(None)
