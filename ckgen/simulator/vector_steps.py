"""The steps of vector arithmetic, with its packed, mixed, SDWA and DPP forms."""

import re

from ckgen.backends.protocol import Target
from ckgen.simulator.interface import Kind
from ckgen.simulator.spellings import respelt
from ckgen.simulator.steps import SPARE, MachineStep, compared, together
from ckgen.simulator.syntax import NotModelled, ParsedOperand, Statement, operand

_MIRRORS = {"row_mirror": 15, "row_half_mirror": 7}


def packed_steps(statement: Statement) -> list[MachineStep]:
    """A packed instruction is a plain one on the low halves and another on the high."""
    destination, *sources = statement.operands
    name = respelt(statement.name.replace("_pk", ""))
    choices = statement.flags("op_sel"), statement.flags("op_sel_hi", 1)
    negations = statement.flags("neg_lo"), statement.flags("neg_hi")
    if name == "v_mov_b32":
        moves = ([destination.part(side), sources[side].part(choices[0][side])] for side in (0, 1))
        return together(*(MachineStep(name, operands) for operands in moves))
    pick = ParsedOperand.part if name.endswith("32") else ParsedOperand.half
    halves = []
    for side in (0, 1):
        described = zip(sources, choices[side], negations[side], strict=False)
        picked = [
            pick(source, choice)._replace(negated=bool(negated)) for source, choice, negated in described
        ]
        halves.append(MachineStep(name, [pick(destination, side), *picked]))
    return together(*halves)


def vector_steps(statement: Statement, target: Target, is_legacy: bool) -> list[MachineStep]:
    name, operands, modifiers = statement
    zeroes_high_half = target.wave_size == 64 and (len(operands) < 4 or is_legacy)  # with a 16-bit result
    if name.startswith("v_swap_b"):
        return together(MachineStep("v_mov_b32", operands), MachineStep("v_mov_b32", operands[::-1]))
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
    if name.startswith("v_bitop3"):
        operands.append(ParsedOperand(statement.number("bitop3")))
    if target.name == "gfx942":
        name = re.sub(r"(fp8|bf8)", r"\1fnuz", name)
    clamps = modifiers.pop("clamp", None) is not None
    if clamps and not re.search(r"_f\d+$", name):
        name += " clamp"
    return [*before, compared(MachineStep(name, operands, clamps=clamps))]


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
    is_narrow = is_float8 or re.match(r"v_(?!cmp|cvt_pk_)[a-z_]+\d?_[bfiu]16", name)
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


def _across_lanes(statement: Statement) -> list[MachineStep]:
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
    source = ParsedOperand(operands[place].value, Kind.VECTOR)
    operands[place] = operands[place]._replace(value=SPARE)
    spare = ParsedOperand(SPARE, Kind.VECTOR)
    return [
        MachineStep(
            "v_permlane16_b32", [spare, source, ParsedOperand(selectors), ParsedOperand(selectors >> 32)]
        )
    ]
