"""The keys `functors` and `formulas`, which instances.yaml and workload lists share."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ckgen.catalog.reader import coercions as read
from ckgen.catalog.reader.document import Document
from ckgen.catalog.reader.nodes import Yaml
from ckgen.operators.formulas import Default, Formula
from ckgen.operators.functors import Functor, functor
from ckgen.operators.table import define_formula
from ckgen.problems.problem import Problem

KEYS = ("functors", "formulas")  # in the order in which they are defined, since a formula may call a functor
FUNCTOR_KEYS = ("inputs", "expr", "params", "derivative")
FORMULA_KEYS = ("inputs", "outputs", "body", "params")

Definition = dict[str, Any]  # as a file gives it
Definitions = dict[tuple[str, str], Definition]  # by key and name
Sections = dict[str, dict[str, Definition]]  # likewise


def define_all(document: Document, top: Mapping[str, Yaml]) -> tuple[Functor | Formula, ...]:
    """Defines what a file's top mapping holds."""
    defined: list[Functor | Formula] = []
    for (key, name), given in read_definitions(document, top).items():
        with document.at(name):
            defined.append(
                functor(str(name), **given) if key == "functors" else define_formula(str(name), **given)
            )
    return tuple(defined)


def read_definitions(document: Document, top: Mapping[str, Yaml]) -> Definitions:
    """Spelt as `definitions_of` spells them. Nothing is defined."""
    definitions = {}
    for key, reader in zip(KEYS, (_read_functor, _read_formula), strict=True):
        with document.at(value := top.get(key)):
            for name, body in document.mapping({} if value is None else value, key).items():
                with document.at(name):
                    definitions[key, name] = reader(document, name, body)
    return definitions


def _read_functor(document: Document, name: str, body: Yaml) -> Definition:
    table = document.mapping(body, f"functor {name}", FUNCTOR_KEYS, required=["inputs", "expr"])
    inputs = [read.name(item, "an input") for item in read.items(table["inputs"], "inputs")]
    exprs = [read.text(item, "expr") for item in read.items(table["expr"], "expr")]
    slope = read.text(table["derivative"], "derivative") if table.get("derivative") else None
    return _without_empty(inputs=inputs, expr=exprs, params=_params(table), derivative=slope)


def _read_formula(document: Document, name: str, body: Yaml) -> Definition:
    table = document.mapping(body, f"formula {name}", FORMULA_KEYS, required=FORMULA_KEYS[:3])
    inputs, outputs = (
        {str(name): read.name(value, name) for name, value in read.variables(table[key], key).items()}
        for key in ("inputs", "outputs")
    )
    return _without_empty(
        inputs=inputs, outputs=outputs, body=str(read.text(table["body"], "body")), params=_params(table)
    )


def _params(table: Mapping[str, Yaml]) -> dict[str, Default]:
    given = read.variables(table.get("params") or {}, "params")
    return {str(key): _default(value, key) for key, value in given.items()}


def _default(value: Yaml, what: str) -> Default:
    if isinstance(value, Mapping):
        return dict(read.coerced(value, what, {"i64": read.integer}, ["i64"]))
    return read.number(value, what)


def _without_empty(**fields: Any) -> Definition:
    return {key: value for key, value in fields.items() if value or key not in ("params", "derivative")}


def users_in(problem: Problem) -> list[Functor | Formula]:
    """The user's functors and formula that a problem computes."""
    texts = problem.operator.users_texts
    return [*(called for text in texts if isinstance(text, Formula) for called in text.functors), *texts]


def definitions_of(used: Sequence[Functor | Formula]) -> Definitions:
    definitions = {}
    for each in used:
        params = dict(each.params) if isinstance(each, Functor) else each.declared_params
        if isinstance(each, Functor):
            texts = {"inputs": list(each.inputs), "expr": list(each.exprs)}
            definitions["functors", each.name] = _without_empty(
                **texts, params=params, derivative=each.derivative
            )
        else:
            operands = {"inputs": dict(each.inputs), "outputs": dict(each.outputs)}
            definitions["formulas", each.name] = _without_empty(**operands, body=each.body, params=params)
    return definitions


def as_sections(problems: Iterable[Problem]) -> Sections:
    """The definitions that some problems need, as a file has them."""
    sections: Sections = {}
    for (key, name), definition in definitions_of([u for each in problems for u in users_in(each)]).items():
        sections.setdefault(key, {})[name] = definition
    return sections


def define_sections(sections: Sections) -> None:
    """They come from JSON, and are checked as any file's are."""
    document = Document("the definitions", source=json.dumps(sections))
    define_all(document, document.root)
    document.finish()
