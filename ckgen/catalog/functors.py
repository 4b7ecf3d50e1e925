"""The key `functors` of instances.yaml and of workload lists."""

from typing import Any

from ckgen.catalog.reader import coercions as read
from ckgen.catalog.reader.document import Document
from ckgen.ops.functors import DEFINED, Functor, functor
from ckgen.problems.problem import Problem

FUNCTOR_KEYS = ("inputs", "expr", "params", "derivative")


def define_functors(document: Document, value: Any) -> tuple[Functor, ...]:
    defined = []
    with document.at(value):
        for name, body in document.mapping({} if value is None else value, "functors").items():
            with document.at(name):
                table = document.mapping(body, f"functor {name}", FUNCTOR_KEYS, required=["inputs", "expr"])
                inputs = [read.name(item, "an input") for item in read.items(table["inputs"], "inputs")]
                exprs = [read.text(item, "expr") for item in read.items(table["expr"], "expr")]
                given = read.mapping(table.get("params") or {}, "params")
                params = {str(key): read.number(number, key) for key, number in given.items()}
                slope = read.text(table["derivative"], "derivative") if table.get("derivative") else None
                defined.append(functor(str(name), inputs, exprs, params, derivative=slope))
    return tuple(defined)


def definitions_in(problem: Problem) -> dict[str, dict[str, Any]]:
    """The user's functors that a problem computes, as a file gives them."""
    used = filter(None, (problem.operator.formula, problem.operator.epilogue))
    return {each.name: _definition(each) for each in used if each.name in DEFINED}


def _definition(defined: Functor) -> dict[str, Any]:
    values = (list(defined.inputs), list(defined.exprs), dict(defined.params), defined.derivative)
    return {key: value for key, value in zip(FUNCTOR_KEYS, values, strict=True) if value}
