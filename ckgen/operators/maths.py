"""From a program to its operator. The steps give the code and the reference, and may give all the rest.

The operators that Composable Kernel has also declare their dtypes and tolerance, take the chip's
approximations for quotients and inverse roots, and keep no terms between passes. On gfx942 such terms would
take the split rows of `layernorm_backward` from 64 registers to 98, and halve their occupancy.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from typing import Any

from ckgen.errors import InputError
from ckgen.language.formula.bodies import Body, read_body
from ckgen.language.formula.parts import split_key
from ckgen.language.formula.passes import reduced_terms
from ckgen.language.formula.programs import Program, Writer
from ckgen.language.formula.reductions import Array
from ckgen.operators.addressing import Dense, Gathered, Table
from ckgen.operators.functors import Functor
from ckgen.operators.operand import Operand, Values
from ckgen.operators.operator import FORMULA_TEMPLATE, GradientRule, Numerics, Operator, call_with
from ckgen.operators.space import Space
from ckgen.operators.usual_space import needs_rows, usual_space
from ckgen.operators.windows import Windowed
from ckgen.tensors.dtypes import F4, VALUE_TYPES

SpaceOf = Callable[..., Space]
_MAGNITUDE = "_magnitude"
_ANY_VALUE = 1e38  # as a magnitude
# Terms that are kept would take a backward norm's split rows from 64 registers to 98 on gfx942.
_LEAN = Numerics(approximates=True, keeps_terms=False, bare_state=True)
_DECLARED = {"template": FORMULA_TEMPLATE, "state_size": 1, "numerics": _LEAN}


@dataclass(frozen=True)
class Maths:
    """A shipped operator, for one choice of its options.

    The text is a formula's body, and may also call `epilogue(v)`, its derivative `slope(v)`, and the
    reductions whose names start with _.
    """

    operands: Sequence[Operand]
    text: str
    # It is given the arguments that it names. `usual` is a function of them, and gives a formula's own space.
    space: SpaceOf | None = None
    # With their defaults, of which the floats are the text's parameters. None stands for all its function's.
    keywords: Mapping[str, Any] | None = None
    gradient: GradientRule | None = None
    # Fields of Operator. Unless this is None, its dtypes, kernels and tolerance are as declared here and in
    # its operands, and the text's `y_magnitude`, if there is one, scales the atol of y.
    declared: Mapping[str, Any] | None = None

    def operator(self, name: str, defaults: Mapping[str, Any], epilogue: Functor | None) -> Operator:
        """`defaults` are those of its function's parameters."""
        inputs = [operand.name for operand in self.operands if not operand.output]
        keywords = self.keywords
        if keywords is None:
            keywords = {key: default for key, default in defaults.items() if key not in inputs}
        read = partial(self._read, keywords, epilogue)
        written = [operand for operand in self.operands if operand.written]
        body = read([operand.name for operand in written])
        operands = addressed(self.operands, body)
        usual = partial(usual_space, body.program, operands)

        def space(**arguments: Any) -> Space:
            return call_with(self.space, {"usual": usual, **arguments}) if self.space else usual(**arguments)

        rule = self.gradient if self.gradient and (self.gradient.takes_epilogue or not epilogue) else None
        if self.declared is None:
            derived = derived_operator(name, body.program, operands, keywords, space)
            return replace(derived, gradient=rule)
        scaled = [operand for operand in written if operand.name + _MAGNITUDE in self.text]
        scales = cache(lambda: read([o.name + _MAGNITUDE for o in scaled]).program)
        return Operator(
            name=name,
            operands=tuple(operands),
            space=space,
            reference=partial(_results, body.program, written),
            magnitudes=(lambda v: _results(scales(), scaled, v)) if scaled else None,
            program=body.program,
            gradient=rule,
            own_keywords=keywords,
            **{**_DECLARED, **self.declared},
        )

    def _read(self, keywords: Mapping[str, Any], epilogue: Functor | None, results: Sequence[str]) -> Body:
        read = (operand for operand in self.operands if operand.prior or not operand.output)
        kinds = {
            o.name: "table" if o.is_table else "windows" if o.addressing == Windowed() else o.spans
            for o in read
        }
        params = [key for key, default in keywords.items() if isinstance(default, float)]
        hooks: dict[str, Callable[[Writer, int], int]] = {
            "epilogue": partial(epilogue.write, as_epilogue=True) if epilogue else lambda _, value: value,
            "slope": epilogue.write_slope if epilogue else lambda writer, _: writer.number(1),
        }
        return read_body(self.text, kinds, params, results, VALUE_TYPES, hooks.get, is_shipped=True)


def derived_operator(
    name: str,
    program: Program,
    operands: Sequence[Operand],
    keywords: Mapping[str, Any],
    space: SpaceOf,
    has_rows: bool | None = None,
    streams: bool = False,
) -> Operator:
    """An operator whose dtypes, kernels and tolerance all follow from its steps."""
    arguments = program.needed(program.outputs if streams else reduced_terms(program))
    arguments += program.needed(chain(*program.tables.values()))
    early = {split_key(program.steps[index].atom)[0] for index in arguments}
    operands = tuple(replace(o, early=o.spans == "weights" and o.name in early) for o in operands)
    outputs = [operand for operand in operands if operand.written]
    sums = [
        o.is_summed or o.spans == "weights" or o.addressing == Windowed() for o in outputs for _ in o.pieces
    ]

    def magnitudes(v: Values) -> dict[str, Array]:
        names = _named_values(outputs, v)
        scales = [error / v._tolerance for error in v._evaluator.errors(program, names, v._tolerance)]
        if any(sums):
            terms = zip(scales, v._evaluator.results(program, names), sums, strict=True)
            scales = [scale + abs(term) if is_sum else scale for scale, term, is_sum in terms]
        found = _by_output(program, outputs, scales, v)
        for name, indices in _entries(program, outputs, v).items():
            blank = v.xp.zeros_like(getattr(v, name))
            scale = v._evaluator.scattered(blank, indices, found[name])
            found[name] = v.xp.where(v._evaluator.is_contested(blank, indices), _ANY_VALUE, scale)
        return found

    # Only the parts of a plan can update an input, or sum onto its shape.
    is_runnable = not any(operand.is_summed or operand.updated for operand in outputs)
    has_rows = needs_rows(program, operands) if has_rows is None else has_rows

    return Operator(
        name,
        FORMULA_TEMPLATE,
        operands,
        space,
        partial(_results, program, outputs),
        kernels=_kernels(program, operands, has_rows) if is_runnable else (),
        has_rows=has_rows,
        state_size=1,
        magnitudes=magnitudes,
        backward=False,
        takes_integers=True,
        program=program,
        is_derived=True,
        streams=streams,
        own_keywords=keywords,
    )


def _results(program: Program, outputs: Sequence[Operand], v: Values) -> dict[str, Array]:
    found = _by_output(program, outputs, v._evaluator.results(program, _named_values(outputs, v)), v)
    for name, indices in _entries(program, outputs, v).items():
        found[name] = v._evaluator.scattered(getattr(v, name), indices, found[name])
    return found


def _entries(program: Program, outputs: Sequence[Operand], v: Values) -> dict[str, list[Array]]:
    """The indices of each output that is scattered."""
    entries = {o.name: program.tables[o.pieces[0].key] for o in outputs if o.is_scattered}
    return {
        name: v._evaluator.results(Writer(program.steps).program(e), vars(v)) for name, e in entries.items()
    }


def _named_values(outputs: Sequence[Operand], v: Values) -> dict[str, Array]:
    """An output's old value is not read if the scalar that blends it is 0."""
    return vars(v) | {o.name: 0.0 for o in outputs if o.prior and not getattr(v, o.prior)}


def _by_output(
    program: Program, outputs: Sequence[Operand], results: Sequence[Array], v: Values
) -> dict[str, Array]:
    keys = [piece.key for operand in outputs for piece in operand.pieces]
    found = v._evaluator.assembled(program, keys, results)
    for name, axes in v._summed_axes.items():
        if axes and name in found:  # PyTorch would take no axes for all of them.
            terms = v._evaluator.filled(found[name])
            shape = [v._evaluator.lengths[axis] if axis in axes else n for axis, n in enumerate(terms.shape)]
            found[name] = v._evaluator.arithmetic.xp.broadcast_to(terms, shape).sum(axes, keepdims=True)
    return found


def _kernels(program: Program, operands: Sequence[Operand], has_rows: bool) -> tuple[str, ...]:
    """A later stage needs the whole row in one launch, and a table needs each row's weights read apart."""
    has_parts = any(operand.addressing.parts for operand in operands)
    kinds = {operand.addressing.kind for operand in operands}
    is_plain = not (has_parts or program.group or kinds & {"table", "listed", "swizzled", "packed", "blocks"})
    if "windows" in kinds:  # Sums onto an image are taken in a walk of their own, which reduces nothing.
        overlap = {operand.addressing == Windowed() for operand in operands if operand.output}
        return () if True in overlap and (False in overlap or program.states) else ("window",)
    if "gathered" in kinds:
        return ("gather", "sweep") if is_plain else ("sweep",)
    if not has_rows:
        return ("map",) if has_parts else ("map", "tile")
    is_able = {
        "row": True,
        "packed": is_plain,
        "column": is_plain,
        "sweep": True,
        "split": not program.group and program.stages <= 1,
    }
    return tuple(kernel for kernel in is_able if is_able[kernel])


def addressed(operands: Sequence[Operand], body: Body) -> list[Operand]:
    """The operands, with the parts and the entries that a body gives them."""

    def addressing(operand: Operand) -> Dense:
        own = operand.addressing
        if operand.is_packed and operand.name in (*body.entries, *body.parts):
            raise InputError(f"{operand.name} is of {F4}, and so is not assigned in parts or by an index")
        if operand.name in body.entries:
            indices, uses = body.entries[operand.name]
            own = (Gathered if operand.name in body.gathered else Table)(indices=indices, uses=uses)
        return replace(own, parts=body.parts.get(operand.name, ()))

    return [replace(operand, addressing=addressing(operand)) for operand in operands]
