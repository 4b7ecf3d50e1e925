"""The steps of loads and stores, and of exchanges through the LDS unit."""

import re

from ckgen.simulator.interface import Kind, Space
from ckgen.simulator.steps import SPARE, MachineStep, together
from ckgen.simulator.syntax import NotModelled, ParsedOperand, Statement, operand

ACCESS = re.compile(r"([a-z]+)_(load|store)(_2addr(?:st64)?)?(_d16(?:_hi)?)?_([biu])(\d+)")
_SPACES = {
    "global": Space.GLOBAL,
    "flat": Space.FLAT,
    "ds": Space.SHARED,
    "scratch": Space.PRIVATE,
    "buffer": Space.PRIVATE,  # gfx90a reaches its scratch so, and ckgen makes no other buffer.
}
_CACHE_HINTS = ("glc", "slc", "dlc", "nt", "sc0", "sc1", "th", "scope", "offen")


def access_steps(statement: Statement, parts: re.Match[str]) -> list[MachineStep]:
    if "lds" in statement.modifiers:
        raise NotModelled("a load straight to LDS")
    unit, direction, pair, d16, sign, bits = parts.groups()
    size = int(bits) // 8
    name = f"{direction}_{'i' if sign == 'i' else 'u'}{min(int(bits), 32)}"
    operands = statement.operands
    offset = ParsedOperand(statement.number("offset"))
    for hint in _CACHE_HINTS:
        statement.modifiers.pop(hint, None)
    if unit == "s" and direction == "load":
        return [MachineStep(f"s_{name}", [*operands, offset], bytes=size)]
    if unit not in _SPACES:
        raise NotModelled
    data, address, *others = operands
    if direction == "store" and unit != "buffer":
        data, address = address, data
    if d16:
        data = data.half(d16.endswith("hi"))
    base = others[0] if unit in ("global", "scratch") else ParsedOperand(0)
    if unit == "buffer" and others[1] != ParsedOperand(0):
        # A stack pointer counts the bytes of all 64 lanes.
        spare = ParsedOperand(SPARE, Kind.VECTOR)
        own = MachineStep("v_lshrrev_b32", [spare, ParsedOperand(6), others[1]])
        moved = MachineStep("v_add_nc_u32", [spare, spare, address])
        return [own, moved, MachineStep(name, [data, spare, base, offset], Space.PRIVATE, size)]
    if not pair:
        return [MachineStep(name, [data, address, base, offset], _SPACES[unit], size)]
    stride = size * (64 if pair.endswith("st64") else 1)
    both = [data, *others] if others else [data.part(which, size // 4) for which in (0, 1)]
    offsets = [ParsedOperand(stride * statement.number(f"offset{which}")) for which in (0, 1)]
    steps = [
        MachineStep(name, [both[which], address, base, offsets[which]], Space.SHARED, size)
        for which in (0, 1)
    ]
    return together(*steps) if direction == "load" else steps


def exchange_step(statement: Statement) -> MachineStep:
    offset = statement.modifiers.pop("offset", "0")
    if swap := re.fullmatch(r"swizzle\(SWAP,(\d+)\)", offset):
        offset = swap[1]
    elif statement.name == "ds_swizzle_b32":
        raise NotModelled(offset)
    return MachineStep(statement.name, [*statement.operands, operand(offset)])
