"""A JSON Schema of instances.yaml, for editors. `ckgen schema` prints it, and `ckgen init` writes it."""

import re
from typing import Any

from ckgen.backends.chips import VENDORS
from ckgen.catalog.definitions import FORMULA_KEYS, FUNCTOR_KEYS
from ckgen.catalog.entries import ENTRY_KEYS
from ckgen.catalog.examples import EXAMPLE_KEYS
from ckgen.catalog.instances import FILE_KEYS, SHIPPED, VERSION
from ckgen.catalog.tile_sets import SET_KEYS, parameters_of
from ckgen.kernels.kernel import KERNELS, Parameter
from ckgen.language.expressions import MAX_LENGTH
from ckgen.language.formula.bodies import LEVELS, MAX_BODY
from ckgen.operators.builtin_functors import ALIASES, BUILT_IN, FOLDS
from ckgen.operators.options import Named, Options, pattern_of
from ckgen.operators.table import DEFINITIONS
from ckgen.tensors.dtypes import SPELLINGS

Schema = dict[str, Any]

_TEXT = {"type": "string"}
_NAME = {"type": "string", "pattern": "^[A-Za-z][A-Za-z0-9_]*$"}
_EXPRESSION = {"type": "string", "maxLength": MAX_LENGTH}
_NUMBER = {"type": ["number", "string"]}  # YAML 1.1 takes 1e-5 for text
_INCLUDES_A_FILE = {
    "required": ["include"],
    "properties": {"include": {"not": {"enum": [*SHIPPED, *([word] for word in SHIPPED)]}}},
}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _some(item: Schema) -> Schema:
    """The schema of one such item, or of a list of them."""
    return {"if": {"type": "array"}, "then": {"items": item}, "else": item}


def _object(keys: tuple[str, ...], required: list[str], **described: tuple[str, Schema]) -> Schema:
    properties = {key: {"description": described[key][0], **described[key][1]} for key in keys}
    return {"type": "object", "required": required, "additionalProperties": False, "properties": properties}


def _parameters(kernel: str) -> dict[str, Parameter]:
    """Every spelling of a kernel's parameters, over all the operators that it serves."""
    found: dict[str, Parameter] = {}
    for parameter in parameters_of([kernel]):
        found = dict.fromkeys((parameter.name, *parameter.aliases), parameter) | found
    return dict(sorted(found.items()))


def _kernel(name: str, definitions: Schema) -> Schema:
    """What an entry for one kernel may hold. Adds the ranges that it refers to to `definitions`."""
    properties = {}
    for spelling, parameter in _parameters(name).items():
        key = f"{'lists' if parameter.count else 'integers'}-{parameter.least}-{parameter.most}"
        value = {"type": ["integer", "string"], "minimum": parameter.least, "maximum": parameter.most}
        definitions[key] = _some(_some(value) if parameter.count else value)
        properties[spelling] = _ref(key)
    params = {"properties": properties, "additionalProperties": False}
    return {
        "if": {"required": ["kernel"], "properties": {"kernel": {"const": name}}},
        "then": {"properties": {"params": params, "columns": _some({"enum": list(properties)})}},
    }


def _unless(keys: list[str], **properties: Schema) -> Schema:
    """Holds a file to the built-in names, unless it has a key that may add others."""
    adding = [{"required": [key]} for key in keys]
    return {"if": {"anyOf": [_INCLUDES_A_FILE, *adding]}, "else": {"properties": properties}}


def _words() -> list[str]:
    """A pattern for the words of each definition whose options are more than a name."""
    kinds = {type(definition.usual) for definition in DEFINITIONS.values()} - {Options, Named}
    unnamed = sorted(
        re.sub(r"\?P<\w+>", "", pattern_of(kind)) for kind in kinds if not issubclass(kind, Named)
    )
    return [f"^{pattern.replace('_', '(^|_)')}$" for pattern in unnamed]  # A word lacks its first underscore.


def schema() -> Schema:
    """Describes the clean spelling of a file, with the operators and kernels that are registered now."""
    definitions: Schema = {
        "dtype": {"enum": list(SPELLINGS)},
        "dtypes": {"anyOf": [_ref("dtype"), {"type": "object", "additionalProperties": _ref("dtype")}]},
        "op": {"anyOf": [{"enum": sorted(DEFINITIONS)}, _ref("functor")]},
        "functor": {
            "anyOf": [
                {
                    "enum": sorted(
                        {*BUILT_IN, *ALIASES, *(name for each in DEFINITIONS.values() for name in each.names)}
                    )
                },
                {"type": "string", "pattern": f"^({'|'.join(FOLDS)})_of_[0-9]+$"},
                *({"type": "string", "pattern": pattern} for pattern in _words()),
            ]
        },
    }
    grid: dict[str, tuple[str, Schema]] = {
        "kernel": ("How memory is walked.", _NAME),
        "params": ("Tile parameters. Lists multiply out.", {"type": ["object", "null"]}),
        "where": ("A condition on the tile parameters.", _EXPRESSION),
        "columns": ("The tile parameters that each of the rows gives.", _some(_NAME)),
        "rows": ("One tile in each.", {"type": "array"}),
    }
    one_form = {"dependencies": {"rows": ["columns"], "columns": ["rows"]}}
    vendor = ("The other vendor's targets do without these tiles.", {"enum": list(VENDORS)})
    definitions["tiles"] = _object(SET_KEYS, ["kernel"], vendor=vendor, **grid) | one_form
    entry = _object(
        (*ENTRY_KEYS, *EXAMPLE_KEYS),
        ["op", "dtypes"],
        op=("The operator, or a functor for elementwise.", _some(_NAME)),
        dtypes=("x's dtype, or a mapping from role to dtype.", _some(_ref("dtypes"))),
        functor=("What elementwise or reduce computes.", _some(_NAME)),
        epilogue=("A functor applied to the result; null for none.", _some({"type": ["string", "null"]})),
        tiles=("Tile sets, in place of a kernel and its parameters.", _some(_NAME)),
        like=("Workload rows. All that can win on their layouts is built.", _some({"type": "object"})),
        **{"for": ("Workload rows. What each selects is built.", _some({"type": "object"}))},
        **grid,
    )
    ways: list[Schema] = [{"required": [key]} for key in ("kernel", "tiles")]
    ways.append({"anyOf": [{"required": [key]} for key in EXAMPLE_KEYS]})
    definitions["entry"] = entry | one_form | {"oneOf": ways}
    definitions["shipped"] = {
        "properties": {"kernel": {"enum": sorted(KERNELS)}},
        "allOf": [_kernel(name, definitions) for name in sorted(KERNELS)],
    }
    names = {
        "op": _some(_ref("op")),
        "functor": _some(_ref("functor")),
        "epilogue": _some({"anyOf": [_ref("functor"), {"type": "null"}]}),
    }
    params = "Run-time numbers and their defaults.", {"type": "object", "additionalProperties": _NUMBER}
    integer = _object(("i64",), ["i64"], i64=("The default of an integer.", {"type": "integer"}))
    formula = _object(
        FORMULA_KEYS,
        ["inputs", "outputs", "body"],
        inputs=("What each spans.", {"type": "object", "additionalProperties": {"enum": list(LEVELS)}}),
        outputs=(
            "Each one's dtype, or the input whose dtype it has.",
            {"type": "object", "additionalProperties": _NAME},
        ),
        body=("Assignments, one on each line.", {"type": "string", "maxLength": MAX_BODY}),
        params=(params[0], {"type": "object", "additionalProperties": {"anyOf": [_NUMBER, integer]}}),
    )
    functor = _object(
        FUNCTOR_KEYS,
        ["inputs", "expr"],
        inputs=("The names of its tensors.", _some(_NAME)),
        expr=("A formula for each output.", _some(_EXPRESSION)),
        params=params,
        derivative=("What a backward operator uses in place of the derived one.", _EXPRESSION),
    )
    file = _object(
        FILE_KEYS,
        [],
        include=("shipped, shipped_tiles, or files relative to this one.", _some(_TEXT)),
        tiles=("Tile sets, by name.", {"type": "object", "additionalProperties": _some(_ref("tiles"))}),
        define=("Names for numbers and expressions.", {"type": "object", "additionalProperties": _NUMBER}),
        defaults=("Parameters of all the sets' tiles.", {"type": "object", "additionalProperties": _NUMBER}),
        version=("The format's version.", {"type": "integer", "minimum": 1, "maximum": VERSION}),
        targets=("What to build for, such as gfx942, sm_90 or cpu-wave64.", _some(_TEXT)),
        functors=("Elementwise expressions, by name.", {"type": "object", "additionalProperties": functor}),
        formulas=(
            "Operators as a few lines of mathematics.",
            {"type": "object", "additionalProperties": formula},
        ),
        operators=("Folders of Python files that add operators and kernels.", _some(_TEXT)),
        templates=("Folders that are searched before the shipped templates.", _some(_TEXT)),
        instances=("The entries.", _some(_ref("entry"))),
    )
    shipped = _some(_ref("shipped"))
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "ckgen's instances.yaml",
        **file,
        "allOf": [
            _unless(["operators"], instances=shipped, tiles={"additionalProperties": shipped}),
            _unless(["operators", "functors", "formulas"], instances=_some({"properties": names})),
        ],
        "anyOf": [{"required": [key]} for key in ("instances", "include", "tiles", "formulas")],
        "definitions": dict(sorted(definitions.items())),
    }
