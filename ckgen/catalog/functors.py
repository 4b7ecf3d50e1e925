"""The key `functors` of instances.yaml and of workload lists."""

from collections.abc import Mapping, Sequence
from typing import Any

from ckgen.catalog.reader import coercions as read
from ckgen.catalog.reader.document import Document
from ckgen.ops.functors import DEFINED, Functor, functor
from ckgen.problems.problem import Problem

FUNCTOR_KEYS = ("inputs", "expr", "params", "derivative")

Definition = dict[str, Any]


def define_functors(document: Document, value: Any) -> tuple[Functor, ...]:
    defined = []
    for name, given in read_definitions(document, value).items():
        with document.at(name):
            params = given.get("params")
            defined.append(
                functor(str(name), given["inputs"], given["expr"], params, derivative=given.get("derivative"))
            )
    return tuple(defined)


def read_definitions(document: Document, value: Any) -> dict[str, Definition]:
    """Each functor's definition, spelt as `definitions_in` spells it. Nothing is defined."""
    definitions = {}
    with document.at(value):
        for name, body in document.mapping({} if value is None else value, "functors").items():
            with document.at(name):
                table = document.mapping(body, f"functor {name}", FUNCTOR_KEYS, required=["inputs", "expr"])
                inputs = [read.name(item, "an input") for item in read.items(table["inputs"], "inputs")]
                exprs = [read.text(item, "expr") for item in read.items(table["expr"], "expr")]
                given = read.mapping(table.get("params") or {}, "params")
                params = {str(key): read.number(number, key) for key, number in given.items()}
                slope = read.text(table["derivative"], "derivative") if table.get("derivative") else None
                definitions[name] = _definition(inputs, exprs, params, slope)
    return definitions


def definitions_in(problem: Problem) -> dict[str, Definition]:
    """The user's functors that a problem computes, as a file gives them."""
    used = filter(None, (problem.operator.formula, problem.operator.epilogue))
    return {
        f.name: _definition(f.inputs, f.exprs, dict(f.params), f.derivative)
        for f in used
        if f.name in DEFINED
    }


def _definition(
    inputs: Sequence[str], exprs: Sequence[str], params: Mapping[str, float], derivative: str | None
) -> Definition:
    optional = {"params": params, "derivative": derivative}
    return {"inputs": list(inputs), "expr": list(exprs)} | {key: v for key, v in optional.items() if v}
