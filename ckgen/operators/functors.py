"""Functors: elementwise formulas, built in or the user's."""

import keyword
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

from ckgen.errors import InputError, unknown
from ckgen.language.expressions import Node, check
from ckgen.language.formula.derivatives import gradients
from ckgen.language.formula.primitives import ARITIES, CONSTANTS
from ckgen.language.formula.programs import Level, Program, Writer
from ckgen.language.names import check_name
from ckgen.operators.builtin_functors import ALIASES, BUILT_IN, DERIVATIVES, FOLDS
from ckgen.plugins import load_entry_points, renamed

MAX_TENSORS = 20  # a kernel's arguments must fit 4 KB
_RESERVED = {"out", "out_dtype", "compute_dtype", "stream", "workspace", "functor", "compute"}


@dataclass(frozen=True)
class Functor:
    name: str
    inputs: tuple[str, ...]
    exprs: tuple[str, ...]  # one for each output
    params: tuple[tuple[str, float], ...] = ()
    derivative: str | None = None  # of a one-input functor, in place of the derived one

    def tree(self, text: str) -> Node:
        return check(text, [*self.inputs, *dict(self.params), *CONSTANTS], ARITIES)

    @cached_property
    def program(self) -> Program:
        return self._program(self.exprs)

    @cached_property
    def slope(self) -> Program:
        """The derivative of a one-input functor: as it is given, or else as derived."""
        if self.derivative:
            return self._program([self.derivative])
        writer = Writer(self.program.steps)
        argument = writer.add("input", atom=self.inputs[0], level=Level.ELEMENT)
        return writer.program(gradients(writer, [(self.program.outputs[0], writer.number(1))], [argument]))

    def write(self, writer: Writer, argument: int, as_epilogue: bool = False) -> int:
        """Adds a one-input functor to another program. Only an epilogue's parameters can be changed."""
        return writer.expression(self.tree(self.exprs[0]), self._names(writer, argument, as_epilogue))

    def write_slope(self, writer: Writer, argument: int) -> int:
        """Adds an epilogue's derivative to another program."""
        return writer.inline(self.slope, self._names(writer, argument, as_epilogue=True))[0]

    def _names(self, writer: Writer, argument: int, as_epilogue: bool) -> dict[str, int]:
        names = {
            name: writer.add("parameter", atom=f"epilogue_{name}") if as_epilogue else writer.number(value)
            for name, value in self.params
        }
        return names | {self.inputs[0]: argument}

    def _program(self, texts: Sequence[str]) -> Program:
        writer = Writer()
        names = {name: writer.add("input", atom=name, level=Level.ELEMENT) for name in self.inputs}
        names |= {name: writer.add("parameter", atom=name) for name, _ in self.params}
        return writer.program([writer.expression(self.tree(text), names) for text in texts])


DEFINED: dict[str, Functor] = {}  # the user's


def functor(
    name: str,
    inputs: str | Sequence[str],
    expr: str | Sequence[str],
    params: Mapping[str, float] | None = None,
    *,
    derivative: str | None = None,
) -> Functor:
    """Defines a functor for `elementwise` and, with one input, for `epilogue=`.

    `expr` is a formula over `inputs` and `params`, or a list of them for several outputs.
    """
    new = checked_functor(name, inputs, expr, params, derivative)
    if DEFINED.get(new.name) != new:
        DEFINED[new.name] = new
        renamed()
    return new


def checked_functor(
    name: str,
    inputs: str | Sequence[str],
    expr: str | Sequence[str],
    params: Mapping[str, float] | None,
    derivative: str | None,
) -> Functor:
    """A user's functor, which this does not define."""
    name = check_name("the functor's name", name).lower()
    defaults = checked_params(name, params)
    new = Functor(name, _texts("inputs", inputs), _texts("expr", expr), defaults, derivative)
    check_variables(name, [*new.inputs, *dict(defaults)])
    if len(new.inputs) + len(new.exprs) > MAX_TENSORS or len(defaults) > MAX_TENSORS:
        raise InputError(f"a functor may have {MAX_TENSORS} inputs and outputs, and as many parameters")
    if derivative is not None and not isinstance(derivative, str):
        raise InputError(f"the derivative of {name} must be one expression; it is {derivative!r:.80}")
    for text in (*new.exprs, *([derivative] if derivative else [])):
        new.tree(text)
    if name in BUILT_IN or name in ALIASES:
        raise InputError(f'"{name}" is a built-in functor; choose another name')
    return new


def checked_params(name: str, params: Mapping[str, Any] | None) -> tuple[tuple[str, float], ...]:
    if not isinstance(params or {}, Mapping) or not all(isinstance(v, Real) for v in (params or {}).values()):
        raise InputError(f"the params of {name} must map names to numbers; they are {params!r}")
    return tuple((key, float(value)) for key, value in (params or {}).items())


def check_variables(name: str, variables: Sequence[str], taken: Collection[str] = ()) -> None:
    for variable in variables:
        check_name("the name", variable)
        if variables.count(variable) > 1 or variable in (*_RESERVED, *taken) or keyword.iskeyword(variable):
            raise InputError(f'{name} cannot use the name "{variable}": it is taken')


def _texts(what: str, value: object) -> tuple[str, ...]:
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list | tuple) or not texts or not all(isinstance(text, str) for text in texts):
        raise InputError(f"{what} must be a string or a list of strings; it is {value!r}")
    return tuple(map(str, texts))


def find_functor(name: object, inputs: int | None = None) -> Functor:
    """A functor by its name or CK's. add, multiply, max and min fold any `inputs`, as in `add_of_5`."""
    if isinstance(name, Functor):
        return name
    key = str(name).lower()
    if key not in DEFINED and key not in BUILT_IN:
        squashed = key.replace("_", "")
        key = ALIASES.get(key) or next((k for k in BUILT_IN if k.replace("_", "") == squashed), key)
    if key in FOLDS and inputs and inputs > 2:
        key = f"{key}_of_{inputs}"
    if key in DEFINED:
        return DEFINED[key]
    if key in BUILT_IN:
        variables, expr, params = BUILT_IN[key]
        return Functor(key, tuple(variables.split()), (expr,), tuple(params.items()), DERIVATIVES.get(key))
    fold, _, count = key.partition("_of_")
    if fold not in FOLDS or not count.isdecimal():
        load_entry_points()
        if key in DEFINED:
            return DEFINED[key]
        raise unknown("functor", name, [*BUILT_IN, *DEFINED])
    if not 2 < int(count) < MAX_TENSORS:
        raise InputError(f"{fold} takes 2 to {MAX_TENSORS - 1} inputs; it was given {count}")
    names = "abcdefghijklmnopqrstuvw"[: int(count)]
    expr = "a"
    for variable in names[1:]:
        expr = FOLDS[fold].format(expr, variable)
    return Functor(key, tuple(names), (expr,))


def is_built_in(functor: Functor) -> bool:
    """Whether its name finds it in every program."""
    fold, _, count = functor.name.partition("_of_")
    is_fold = fold in FOLDS and count.isdecimal() and functor.name not in DEFINED
    return functor.name in BUILT_IN or is_fold
