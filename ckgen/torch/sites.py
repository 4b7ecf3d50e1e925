"""A site as the text that `torch.ops.ckgen.call` takes, and a site on tensors that may have no memory."""

import json
from dataclasses import astuple
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from ckgen.calls.sites import MOST_SITES, Site, site_of
from ckgen.errors import InputError
from ckgen.migrations.programs import SITE_VERSION, current_site
from ckgen.operators.formulas import Formula, from_text
from ckgen.operators.functors import Functor, checked_functor, is_built_in
from ckgen.operators.operand import Operand
from ckgen.operators.table import find_definition
from ckgen.operators.users import definition_of
from ckgen.plugins import on_renaming
from ckgen.problems.problem import Problem
from ckgen.tensors.dtypes import LONG_NAMES
from ckgen.tensors.specs import SYMBOLS, TensorSpec

Tensors = dict[str, Tensor]  # by operand

SYMBOLS.add(torch.SymInt)


@lru_cache(maxsize=MOST_SITES)
def text_of(site: Site) -> str:
    """It holds the user's functors and formula, so a graph needs no Python of the user's to run."""
    operator = site.operator
    fields = {
        "version": SITE_VERSION,
        "op": operator.name,
        "word": operator.options.word,
        "settings": site.settings,
        "given": site.given,
        "formula": operator.formula.text if isinstance(operator.formula, Formula) else None,
        "functor": _stored(operator.formula) if isinstance(operator.formula, Functor) else None,
        "epilogue": operator.epilogue and _stored(operator.epilogue),
    }
    return json.dumps(fields, default=list)


@lru_cache(maxsize=MOST_SITES)
def read_site(text: str) -> Site:
    fields = current_site(json.loads(text))
    own = from_text(fields["formula"]) if fields["formula"] else _restored(fields["functor"])
    if isinstance(own, Formula | Functor):
        definition = definition_of(own)
    else:
        definition = find_definition(fields["op"], own or fields["word"])[0]
    operator = definition.operator(definition.parse(fields["word"]), _restored(fields["epilogue"]))
    return site_of(operator, fields["settings"], tuple(fields["given"]))


on_renaming.append(read_site.cache_clear)


def _stored(functor: Functor) -> object:
    return functor.name if is_built_in(functor) else astuple(functor)


def _restored(stored: Any) -> Functor | str | None:
    if not isinstance(stored, list):
        return stored
    name, inputs, expressions, params, derivative = stored
    return checked_functor(name, inputs, expressions, dict(params), derivative)


def results_in_graph(site: Site) -> tuple[Operand, ...]:
    """A registered operator writes no argument, so it also gives the new values of what is updated."""
    return site.outputs + site.updated


def problem_of(site: Site, tensors: Tensors) -> Problem:
    return site.problem({name: spec_of(tensor) for name, tensor in tensors.items()})


def allocated(site: Site, tensors: Tensors) -> tuple[Tensor, ...]:
    """A call's outputs, uninitialised, but for any that are among `tensors`."""
    specs = problem_of(site, tensors).tensors
    like = tensors[site.operator.lead.name]
    for name, tensor in tensors.items():
        if tensor.device != like.device:
            raise InputError(f"{name}: it is on {tensor.device}, and the call runs on {like.device}")

    def empty(spec: TensorSpec) -> Tensor:
        return like.new_empty_strided(spec.shape, spec.strides, dtype=torch_dtype(spec.dtype))

    return tuple(tensors[o.name] if o.name in tensors else empty(specs[o.name]) for o in site.outputs)


def spec_of(tensor: Tensor) -> TensorSpec:
    """A tensor's spec, with no look at its memory, since it may have none."""
    return TensorSpec(tensor.shape, tensor.dtype, tensor.stride())


def torch_dtype(name: str) -> torch.dtype:
    return getattr(torch, LONG_NAMES[name])
