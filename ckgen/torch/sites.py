"""A call without its tensors and scalars. As text, it is an argument of `torch.ops.ckgen.call`."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import torch
from torch import Tensor

from ckgen.calls.dispatch import dispatch, frozen
from ckgen.errors import InputError
from ckgen.operators import find_operator
from ckgen.operators.formulas import formula_named, from_text, restore
from ckgen.operators.operator import Operand
from ckgen.plugins import on_redefinition
from ckgen.problems.problem import DTYPE_OPTIONS, Problem, problem
from ckgen.tensors.dtypes import LONG_NAMES, dtype_name
from ckgen.tensors.specs import SYMBOLS, TensorSpec

Tensors = dict[str, Tensor]  # by operand
Scalars = Sequence[float]  # all of an operator's, in order
MOST_SITES = 4096

SYMBOLS.add(torch.SymInt)


class Site:
    def __init__(
        self, op: str, settings: Mapping[str, Any], epilogue: str | None, given: Sequence[str]
    ) -> None:
        """`given` names the inputs that are present, and then any output that is blended into."""
        self.op = op
        self.settings = {name: _plain(name, value) for name, value in settings.items()}
        self.epilogue = epilogue
        self.given = tuple(given)
        self.formula = formula_named(op)
        self.operator = operator = find_operator(op, settings.get("functor", settings.get("name")), epilogue)
        if operator.formula:
            self.settings["functor"] = operator.functor
        self.outputs = operator.outputs_for(dict.fromkeys(given, True) | self.settings)
        self.updated = tuple(o for o in operator.inputs if o.updated and o.name in given)
        self._names = tuple(self.settings)
        self._values = tuple(self.settings.values())

    @property
    def results(self) -> tuple[Operand, ...]:
        """A registered operator writes no argument, so it also gives the new values of what is updated."""
        return self.outputs + self.updated

    @cached_property
    def text(self) -> str:
        """It holds a formula's definition, so an exported program needs none of the user's Python."""
        fields = [self.op, self.settings, self.epilogue, self.given, self.formula and self.formula.text]
        return json.dumps(fields, default=list)

    @cached_property
    def for_training(self) -> "Site":
        """One that also gives what its gradient's rule reads."""
        assert self.operator.gradient
        return self.changed(**self.operator.gradient.asks)

    def changed(self, **settings: Any) -> "Site":
        return site_of(self.op, self.settings | settings, self.epilogue, self.given)

    def restore(self) -> None:
        if self.formula:
            restore(self.formula)

    def keywords(self, scalars: Scalars) -> dict[str, Any]:
        """All but the tensors, as `call` takes them."""
        named = dict(zip(self.operator.scalars, scalars, strict=True))
        if epilogue := self.operator.epilogue:
            params = {name: named.pop(f"epilogue_{name}") for name, _ in epilogue.params}
            return self.settings | named | {"epilogue": (epilogue.name, params)}
        return self.settings | named

    def problem(self, tensors: Tensors, scalars: Scalars) -> Problem:
        self.restore()
        specs = {o.name: spec_of(tensors[o.name]) for o in self.operator.inputs if o.name in tensors}
        return problem(self.op, **specs, **self.keywords(scalars))

    def launch(self, tensors: Tensors, scalars: Scalars, out: Tensors) -> tuple[Tensor, ...]:
        """Runs the kernel, which writes `out` and what is updated."""
        self.restore()
        inputs = tuple([tensors.get(operand.name) for operand in self.operator.inputs])
        outs = tuple([out.get(operand.name) for operand in self.outputs]) if out else None
        results = dispatch(
            self.op, inputs, self._names, self._values, tuple(scalars), self.epilogue, outs, None
        )
        return results if type(results) is tuple else (results,)

    def allocate(self, tensors: Tensors, scalars: Scalars, out: Tensors) -> tuple[Tensor, ...]:
        """What `launch` gives, but uninitialised."""
        specs = self.problem(tensors, scalars).tensors
        like = tensors[self.operator.lead.name]
        for name, tensor in tensors.items():
            if tensor.device != like.device:
                raise InputError(f"{name}: it is on {tensor.device}, and the call runs on {like.device}")

        def empty(spec: TensorSpec) -> Tensor:
            return like.new_empty_strided(spec.shape, spec.strides, dtype=torch_dtype(spec.dtype))

        return tuple(out[o.name] if o.name in out else empty(specs[o.name]) for o in self.outputs)


def _plain(name: str, value: Any) -> Any:
    if value is None:
        return None
    return (
        dtype_name(value)
        if name in DTYPE_OPTIONS
        else frozen(name, getattr(value, "tolist", lambda: value)())
    )


def spec_of(tensor: Tensor) -> TensorSpec:
    """With no look at its memory, which it may not have."""
    return TensorSpec(tensor.shape, tensor.dtype, tensor.stride())


def torch_dtype(name: str) -> torch.dtype:
    return getattr(torch, LONG_NAMES[name])


_sites: dict[object, Site] = {}


def site_of(op: str, settings: Mapping[str, Any], epilogue: str | None, given: tuple[str, ...]) -> Site:
    key = (op, repr(settings), epilogue, given)  # the text tells 2 from 2.0, and takes a list
    if (site := _sites.get(key)) is None:
        if len(_sites) > MOST_SITES:
            _sites.clear()
        site = _sites[key] = Site(op, settings, epilogue, given)
    return site


@lru_cache(maxsize=MOST_SITES)
def read_site(text: str) -> Site:
    *fields, definition = json.loads(text)
    if definition:
        restore(from_text(definition))
    return Site(*fields)


on_redefinition.extend([_sites.clear, read_site.cache_clear])
