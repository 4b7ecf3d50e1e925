"""Turns an instruction into steps for the interpreter, with its modifiers and implied operands made plain."""

import re
from typing import NamedTuple

from ckgen.backends.protocol import Target
from ckgen.backends.simulator.interface import Kind, Space
from ckgen.backends.simulator.spellings import respelt
from ckgen.backends.simulator.syntax import NotModelled, Operand, Statement, operand, parse


class Step(NamedTuple):
    name: str  # of a row in the interpreter's table
    operands: list[Operand]
    space: Space = Space.GLOBAL
    bytes: int = 0
    clamps: bool = False


_SPARE = 512  # The interpreter has a few vector registers from here on, which no kernel can name.
_NO_EFFECT = re.compile(
    r"[sv]_nop|s_(clause|code_end|delay_alu|wait|sendmsg |set_inst_prefetch|setprio|barrier_signal)"
    r"|(buffer|global)_(gl\d_inv|inv|wb)"
)
_QUARTER_RATE = re.compile(r"v_(s_)?(exp|log|rcp|rsq|sqrt)_|v_mul_(lo|hi)_[iu]32$|v_mad_(co_)?[iu]64_")
_ACCESS = re.compile(r"([a-z]+)_(load|store)(_2addr(?:st64)?)?(_d16(?:_hi)?)?_([biu])(\d+)")
_SPACES = {
    "global": Space.GLOBAL,
    "flat": Space.FLAT,
    "ds": Space.SHARED,
    "scratch": Space.PRIVATE,
    "buffer": Space.PRIVATE,  # gfx90a reaches its scratch so, and ckgen makes no other buffer.
}
_CACHE_HINTS = ("glc", "slc", "dlc", "nt", "sc0", "sc1", "th", "scope", "offen")
# The place of a relation has a bit for each of less, equal, greater and unordered.
_RELATIONS = (
    "f",
    "lt",
    "eq",
    "le",
    "gt",
    "lg",
    "ge",
    "o",
    "u",
    "nge",
    "nlg",
    "ngt",
    "nle",
    "neq",
    "nlt",
    "t",
)
_MIRRORS = {"row_mirror": 15, "row_half_mirror": 7}


def cost_of(text: str) -> int:
    """In vector instructions of the full rate. A pair that is issued together counts once."""
    name = text.partition(" ")[0]
    return 4 if _QUARTER_RATE.match(name) else int(name.startswith("v_"))


def lower(text: str, target: Target) -> list[Step]:
    if pending := _loads_left(text):
        return [Step("s_wait_loadcnt", [pending])]
    if _NO_EFFECT.match(text):
        return [Step("s_nop", [])]
    if " :: " in text:
        first, second = (step for half in text.split(" :: ") for step in lower(half, target))
        return _together(first, second)
    written = parse(text)
    statement = written._replace(name=respelt(written.name))
    if access := _ACCESS.fullmatch(statement.name):
        steps = _access(statement, access)
    elif statement.name.startswith("ds_"):
        steps = [_exchange(statement)]
    elif statement.name.startswith("s_"):
        steps = [_compared(_scalar(statement))]
    elif re.fullmatch(r"v_pk_[a-z]+_\w+", statement.name):
        steps = _packed(statement)
    else:
        zeroes_high_half = target.wave_size == 64 and (
            len(statement.operands) < 4 or "legacy" in written.name
        )
        steps = _vector(statement, target, zeroes_high_half)
    if statement.modifiers:
        raise NotModelled(f"the modifier {next(iter(statement.modifiers))}")
    return steps


def _loads_left(text: str) -> Operand | None:
    """How many accesses to global memory a wait leaves in flight."""
    if match := re.match(r"s_waitcnt .*vmcnt\((\d+)\)|s_wait_loadcnt (\w+)", text):
        return Operand(int(match[1] or match[2], 0))
    if match := re.match(r"s_wait_loadcnt_dscnt (\w+)", text):
        return Operand(int(match[1], 0) >> 8)
    return None


def _together(first: Step, second: Step) -> list[Step]:
    """Two steps that both read before either writes."""
    destination, *sources = first.operands
    if not any(destination.overlaps(source) for source in second.operands[1:]):
        return [first, second]
    spare = Operand(_SPARE, Kind.VECTOR, destination.words)
    move = Step(f"v_mov_b{32 * destination.words}", [destination, spare])
    return [first._replace(operands=[spare, *sources]), second, move]


def _access(statement: Statement, parts: re.Match[str]) -> list[Step]:
    unit, direction, pair, d16, sign, bits = parts.groups()
    size = int(bits) // 8
    name = f"{direction}_{'i' if sign == 'i' else 'u'}{min(int(bits), 32)}"
    operands = statement.operands
    offset = Operand(statement.number("offset"))
    for hint in _CACHE_HINTS:
        statement.modifiers.pop(hint, None)
    if unit == "s" and direction == "load":
        return [Step(f"s_{name}", [*operands, offset], bytes=size)]
    if unit not in _SPACES or (unit == "buffer" and operands[3] != Operand(0)):
        raise NotModelled
    data, address, *others = operands
    if direction == "store" and unit != "buffer":
        data, address = address, data
    if d16:
        data = data.half(d16.endswith("hi"))
    base = others[0] if unit in ("global", "scratch") else Operand(0)
    if not pair:
        return [Step(name, [data, address, base, offset], _SPACES[unit], size)]
    stride = size * (64 if pair.endswith("st64") else 1)
    both = [data, *others] if others else [data.part(which, size // 4) for which in (0, 1)]
    offsets = [Operand(stride * statement.number(f"offset{which}")) for which in (0, 1)]
    steps = [Step(name, [both[which], address, base, offsets[which]], Space.SHARED, size) for which in (0, 1)]
    return _together(*steps) if direction == "load" else steps


def _exchange(statement: Statement) -> Step:
    offset = statement.modifiers.pop("offset", "0")
    if swap := re.fullmatch(r"swizzle\(SWAP,(\d+)\)", offset):
        offset = swap[1]
    elif statement.name == "ds_swizzle_b32":
        raise NotModelled(offset)
    return Step(statement.name, [*statement.operands, operand(offset)])


def _scalar(statement: Statement) -> Step:
    name, operands, _ = statement
    if match := re.fullmatch(r"s_(mov|add|mul|cmp)k(_\w+)", name):
        register, constant = operands
        if name.endswith("i32"):
            constant = Operand((constant.value & 0xFFFF ^ 0x8000) - 0x8000)
        updates = match[1] in ("add", "mul")
        name = "s_mov_b32" if match[1] == "mov" else f"s_{match[1]}{match[2]}"
        return Step(name, [register, register, constant] if updates else [register, constant])
    return Step(name, [*operands, operands[0]] if name.startswith("s_bitset") else operands)


def _compared(step: Step) -> Step:
    """One row of the table serves every comparison of a type."""
    match = re.fullmatch(r"([sv]_cmp)_([a-z]+)(_[fiu]\d+)", step.name)
    if not match or match[2] == "class":
        return step
    relation = {"ne": "lg", "tru": "t"}.get(match[2], match[2])
    return Step(match[1] + match[3], [*step.operands, Operand(_RELATIONS.index(relation))])


def _packed(statement: Statement) -> list[Step]:
    """A packed instruction is a plain one on the low halves and another on the high."""
    destination, *sources = statement.operands
    name = respelt(statement.name.replace("_pk", ""))
    choices = statement.flags("op_sel"), statement.flags("op_sel_hi", 1)
    negations = statement.flags("neg_lo"), statement.flags("neg_hi")
    if name == "v_mov_b32":
        moves = ([destination.part(side), sources[side].part(choices[0][side])] for side in (0, 1))
        return _together(*(Step(name, operands) for operands in moves))
    pick = Operand.part if name.endswith("32") else Operand.half
    halves = []
    for side in (0, 1):
        described = zip(sources, choices[side], negations[side], strict=False)
        picked = [
            pick(source, choice)._replace(negated=bool(negated)) for source, choice, negated in described
        ]
        halves.append(Step(name, [pick(destination, side), *picked]))
    return _together(*halves)


def _vector(statement: Statement, target: Target, zeroes_high_half: bool) -> list[Step]:
    name, operands, modifiers = statement
    if name.startswith("v_swap_b"):
        return _together(Step("v_mov_b32", operands), Step("v_mov_b32", operands[::-1]))
    if name.startswith("v_cmpx") and target.wave_size == 32:
        name = name.replace("cmpx", "cmp")
        operands.insert(0, operand("exec_lo"))
    if re.fullmatch(r"v_(f?mac)_f\d+", name):
        name = name.replace("fmac", "fma").replace("mac", "mad")
        operands.append(operands[0])
    if name.startswith("v_div_fmas") or (name == "v_cndmask_b32" and len(operands) == 3):
        operands.append(operand("vcc" if target.wave_size == 64 else "vcc_lo"))
    if name.startswith("v_fma_mix"):
        name = _mixed(statement)
    elif name == "v_cvt_hi_f32_f16":
        name = "v_cvt_f32_f16"
        operands[1] = operands[1].half(1)
    else:
        _select_parts(statement, zeroes_high_half)
    before = _across_lanes(statement)
    if name.startswith("v_subrev"):
        name = name.replace("subrev", "sub")
        first = _first_source(name)
        operands[first : first + 2] = operands[first + 1], operands[first]
    if target.name == "gfx942":
        name = re.sub(r"(fp8|bf8)", r"\1fnuz", name)
    clamps = modifiers.pop("clamp", None) is not None
    if clamps and not re.search(r"_f\d+$", name):
        name += " clamp"
    return [*before, _compared(Step(name, operands, clamps=clamps))]


def _first_source(name: str) -> int:
    return 2 if "_co_" in name else 1


def _mixed(statement: Statement) -> str:
    """A mixed-precision FMA takes each source as an f32, or as either half of a register."""
    name, operands, _ = statement
    described = zip(operands[1:], statement.flags("op_sel"), statement.flags("op_sel_hi"), strict=False)
    operands[1:] = [
        each.half(side)._replace(is_half=True) if is_half else each for each, side, is_half in described
    ]
    if name == "v_fma_mix_f32":
        return "v_fma_f32"
    operands[0] = operands[0].half("hi" in name)
    return "v_fma_mix_f16"


def _select_parts(statement: Statement, zeroes_high_half: bool) -> None:
    """Narrows the operands to the parts that op_sel and SDWA choose, or that a 16-bit result fills."""
    name, operands, modifiers = statement
    if re.fullmatch(r"v_cvt_f32_(fp8|bf8)", name):
        high, low = statement.flags("op_sel")[:2]
        operands[1] = operands[1]._replace(shift=8 * (statement.number("byte_sel") + 2 * high + low), bits=8)
    *source_sides, destination_side = statement.flags("op_sel")
    for place, side in enumerate(source_sides[: len(operands) - 1], 1):
        if side and not name.startswith("v_permlane"):
            operands[place] = operands[place].half(1)
    is_float8 = bool(re.match(r"v_cvt_pk_(fp8|bf8)", name))
    is_narrow = is_float8 or re.match(r"v_(?!cmp)[a-z_]+\d?_[bfiu]16", name)
    if is_narrow and not operands[0].bits:
        operands[0] = operands[0].half(destination_side)._replace(preserves=is_float8 or not zeroes_high_half)
    unused = modifiers.pop("dst_unused", "UNUSED_PAD")
    if unused == "UNUSED_SEXT":
        raise NotModelled(unused)
    for modifier, place in (
        ("dst_sel", 0),
        ("src0_sel", _first_source(name)),
        ("src1_sel", _first_source(name) + 1),
    ):
        unit, _, which = modifiers.pop(modifier, "DWORD").partition("_")
        if which:
            bits = 8 if unit == "BYTE" else 16
            operands[place] = operands[place]._replace(
                shift=bits * int(which), bits=bits, preserves=unused == "UNUSED_PRESERVE"
            )


def _across_lanes(statement: Statement) -> list[Step]:
    """DPP is a step of its own, which brings the first source from other lanes into a spare register."""
    name, operands, modifiers = statement
    if "row_mask" not in modifiers:
        return []
    if (statement.number("row_mask"), statement.number("bank_mask")) != (15, 15):
        raise NotModelled("a mask of rows or banks")
    if re.search(r"rev_(?!f)", name):  # LLVM's developers found that chips move the other source in these.
        raise NotModelled("DPP with reversed integer sources")
    modifiers.pop("bound_ctrl", None)
    if "quad_perm" in modifiers:
        quad = statement.flags("quad_perm")
        lanes = [lane & 12 | quad[lane % 4] for lane in range(16)]
    else:
        flipped = sum(bits for mirror, bits in _MIRRORS.items() if modifiers.pop(mirror, None) is not None)
        lanes = [lane ^ flipped for lane in range(16)]
    selectors = sum(source << 4 * lane for lane, source in enumerate(lanes))
    place = _first_source(name)
    source = Operand(operands[place].value, Kind.VECTOR)
    operands[place] = operands[place]._replace(value=_SPARE)
    spare = Operand(_SPARE, Kind.VECTOR)
    return [Step("v_permlane16_b32", [spare, source, Operand(selectors), Operand(selectors >> 32)])]
