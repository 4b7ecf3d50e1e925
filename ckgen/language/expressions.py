"""The one expression language: Python's syntax, parsed into a tree and never handed to `eval`."""

import ast
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ckgen.errors import InputError, unknown

MAX_LENGTH = 2000
MAX_DEPTH = 64

_SYMBOLS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
    **{ast.Pow: "**", ast.And: "and", ast.Or: "or", ast.Not: "not", ast.USub: "negate"},
    **{ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.Invert: "~", ast.LShift: "<<", ast.RShift: ">>"},
}


@dataclass(frozen=True)
class Node:
    """A number, a name, or an operator or function (`kind`) applied to `operands`."""

    kind: str
    column: int
    operands: tuple["Node", ...] = ()
    name: str = ""
    number: Any = 0

    def walk(self) -> Iterator["Node"]:
        yield self
        for operand in self.operands:
            yield from operand.walk()


class ExpressionError(InputError):
    def __init__(self, text: str, column: int, cause: object) -> None:
        super().__init__(text, column, str(cause))

    def __str__(self) -> str:
        return "column {1} of {0!r}: {2}".format(*self.args)


@lru_cache(maxsize=4096)
def parse(text: str) -> Node:
    if len(text) > MAX_LENGTH:
        raise InputError(f"an expression may have {MAX_LENGTH} characters; this one has {len(text)}")
    line = "".join(" " if character.isspace() else character for character in text)
    indent = len(line) - len(line.lstrip())
    for column, character in enumerate(line, 1):
        if not (character.isascii() and (character.isalnum() or character in " _.,()[]+-*/%<>=!&|^~")):
            raise ExpressionError(text, column, f"unexpected {character!r}")

    def convert(node: ast.AST, depth: int) -> Node:
        column = indent + getattr(node, "col_offset", 0) + 1
        if depth > MAX_DEPTH:
            raise ExpressionError(text, column, f"nested more than {MAX_DEPTH} deep")

        def apply(kind: str, *operands: ast.AST) -> Node:
            return Node(kind, column, tuple(convert(operand, depth + 1) for operand in operands))

        match node:
            case ast.Constant(value=int() | float() as number) if abs(number) < 2**1023:
                return Node("number", column, number=number + 0)
            case ast.Name(id=name):
                return Node("name", column, name=name)
            case ast.Attribute(value=owner, attr=attribute) if _is_dotted(owner):
                return Node("name", column, name=f"{convert(owner, depth + 1).name}.{attribute}")
            case ast.Attribute(value=ast.Subscript(value=ast.Name() as table, slice=index), attr=part):
                return apply("item", ast.copy_location(ast.Attribute(table, part), table), *_indices(index))
            case ast.Attribute(value=value, attr="even" | "odd" | "first" | "second" as part):
                return apply(f".{part}", value)
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return convert(operand, depth + 1)
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _SYMBOLS:
                return apply(_SYMBOLS[type(op)], operand)
            case ast.BinOp(op=op, left=left, right=right) if type(op) in _SYMBOLS:
                return apply(_SYMBOLS[type(op)], left, right)
            case ast.BoolOp(op=op, values=[first, *rest]):
                return apply(_SYMBOLS[type(op)], first, ast.BoolOp(op, rest) if rest[1:] else rest[0])
            case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _SYMBOLS:
                return apply(_SYMBOLS[type(op)], left, right)
            case ast.Compare(left=left, ops=[a, b], comparators=[middle, right]) if not any(
                isinstance(inner, ast.Compare) for inner in ast.walk(middle)
            ):
                return apply("and", ast.Compare(left, [a], [middle]), ast.Compare(middle, [b], [right]))
            case ast.IfExp(test=test, body=body, orelse=orelse):
                return apply("where", test, body, orelse)
            case ast.Subscript(value=ast.Name() | ast.Attribute() as owner, slice=index):
                return apply("item", owner, *_indices(index))
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name not in _KINDS:
                return apply(name, *arguments)
        raise ExpressionError(
            text, column, "only numbers, names, arithmetic, comparisons and calls are allowed"
        )

    try:
        return convert(ast.parse(line.strip(), mode="eval").body, 0)
    except SyntaxError as error:
        raise ExpressionError(text, indent + (error.offset or len(line.strip())), error.msg) from None
    except (RecursionError, MemoryError):
        raise ExpressionError(text, 1, f"nested more than {MAX_DEPTH} deep") from None


def _is_dotted(node: ast.expr) -> bool:
    return _is_dotted(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)


def _indices(index: ast.expr) -> list[ast.expr]:
    return index.elts if isinstance(index, ast.Tuple) and index.elts else [index]


_KINDS = ("number", "name", "item", "negate")


def is_function(kind: str) -> bool:
    """Whether it is written as a call."""
    return kind not in (*_KINDS, *_SYMBOLS.values())


def names_in(text: str) -> set[str]:
    return {node.name for node in parse(text).walk() if node.kind == "name"}


def check(text: str, names: Collection[str] | None, functions: Mapping[str, int]) -> Node:
    """Parses `text`, which may use only these names (None: any) and functions, given with their arity."""
    for node in parse(text).walk():
        if node.kind == "name":
            if names is not None and node.name not in names:
                raise ExpressionError(text, node.column, unknown("name", node.name, names))
        elif node.kind != "number":
            if node.kind not in functions:
                known = filter(is_function, functions)
                raise ExpressionError(text, node.column, unknown("function", node.kind, known))
            if len(node.operands) != functions[node.kind]:
                raise ExpressionError(
                    text, node.column, f"{node.kind} takes {functions[node.kind]} argument(s)"
                )
    return parse(text)
