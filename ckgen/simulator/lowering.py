"""Turns a line of disassembly into steps, in which modifiers and implied operands are plain."""

import re

from ckgen.backends.protocol import Target
from ckgen.simulator.interpreter import operations
from ckgen.simulator.memory_steps import ACCESS, access_steps, exchange_step
from ckgen.simulator.spellings import respelt
from ckgen.simulator.steps import MachineStep, compared, together
from ckgen.simulator.syntax import NotModelled, ParsedOperand, Statement, parse
from ckgen.simulator.vector_steps import packed_steps, vector_steps

_NO_EFFECT = re.compile(
    r"[sv]_nop|s_(clause|code_end|delay_alu|wait|sendmsg |set_inst_prefetch|setprio|barrier_signal)"
    r"|(buffer|global)_(gl\d_inv|inv|wb)"
)
_QUARTER_RATE = re.compile(r"v_(s_)?(exp|log|rcp|rsq|sqrt)_|v_mul_(lo|hi)_[iu]32$|v_mad_(co_)?[iu]64_")


def cost_of(text: str) -> int:
    """In vector instructions of the full rate. A pair that is issued together counts once."""
    name = text.partition(" ")[0]
    return 4 if _QUARTER_RATE.match(name) else int(name.startswith("v_"))


def lower(text: str, target: Target) -> list[MachineStep]:
    if pending := _loads_left(text):
        return [MachineStep("s_wait_loadcnt", [pending])]
    if _NO_EFFECT.match(text):
        return [MachineStep("s_nop", [])]
    if " :: " in text:
        first, second = (step for half in text.split(" :: ") for step in lower(half, target))
        return together(first, second)
    written = parse(text)
    statement = written._replace(name=respelt(written.name))
    if access := ACCESS.fullmatch(statement.name):
        steps = access_steps(statement, access)
    elif statement.name.startswith("ds_"):
        steps = [exchange_step(statement)]
    elif statement.name.startswith("s_"):
        steps = [compared(_scalar_step(statement))]
    elif re.fullmatch(r"v_pk_[a-z]+_\w+", statement.name):
        steps = packed_steps(statement)
    else:
        steps = vector_steps(statement, target, is_legacy="legacy" in written.name)
    if any(step.name not in operations() for step in steps):
        raise NotModelled
    if statement.modifiers:
        raise NotModelled(f"the modifier {next(iter(statement.modifiers))}")
    return steps


def _loads_left(text: str) -> ParsedOperand | None:
    """How many accesses to global memory a wait leaves in flight."""
    if match := re.match(r"s_waitcnt .*vmcnt\((\d+)\)|s_wait_loadcnt (\w+)", text):
        return ParsedOperand(int(match[1] or match[2], 0))
    if match := re.match(r"s_wait_loadcnt_dscnt (\w+)", text):
        return ParsedOperand(int(match[1], 0) >> 8)
    return None


def _scalar_step(statement: Statement) -> MachineStep:
    name, operands, _ = statement
    if match := re.fullmatch(r"s_(mov|add|mul|cmp)k(_\w+)", name):
        register, constant = operands
        if name.endswith("i32"):
            constant = ParsedOperand((constant.value & 0xFFFF ^ 0x8000) - 0x8000)
        updates = match[1] in ("add", "mul")
        name = "s_mov_b32" if match[1] == "mov" else f"s_{match[1]}{match[2]}"
        return MachineStep(name, [register, register, constant] if updates else [register, constant])
    return MachineStep(name, [*operands, operands[0]] if name.startswith("s_bitset") else operands)
