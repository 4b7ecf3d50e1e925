"""The dtype of each role of an operator: what is given, and the defaults for the rest."""

from collections.abc import Mapping
from typing import Any

from ckgen.errors import InputError, unknown
from ckgen.language.formula.bits import check_bits
from ckgen.language.formula.primitives import BITS
from ckgen.operators.operator import Operator
from ckgen.tensors.dtypes import BYTES, DTYPES, INTEGERS, REALS, WIDE_INTEGERS, dtype_name, promote


def integer_inputs(operator: Operator, dtypes: Mapping[str, str]) -> list[str]:
    """The inputs and parameters that are integers, as its program names them."""
    inputs = (piece for piece in operator.pieces if not piece.output)
    return [*(piece.key for piece in inputs if dtypes.get(piece.role) in INTEGERS), *operator.integer_scalars]


def check_integers(operator: Operator, dtypes: Mapping[str, str]) -> None:
    if operator.epilogue:
        check_bits(operator.epilogue.program, ())
    if operator.program and operator.program.uses(*BITS):
        bools = [piece.key for piece in operator.pieces if dtypes.get(piece.role) == "bool"]
        check_bits(operator.program, integer_inputs(operator, dtypes), bools)


def default_dtype(operator: Operator, role: str, earlier: Mapping[str, str]) -> str:
    lead = earlier[operator.lead.role]
    operand = next((operand for operand in operator.operands if operand.role == role), None)
    if operator.program and operator.is_derived and (operand is None or operand.output):
        lead = promote(earlier[operand.role] for operand in operator.inputs if operand.role in earlier)
        if operand and lead in INTEGERS:
            integers = operator.program.integers(integer_inputs(operator, earlier))
            lead = lead if integers.issuperset(operator.program.outputs) else "f32"
    default = operand.default if operand else "wide"
    if default == "wide":
        return "f64" if lead in (*WIDE_INTEGERS, "f64") else "f32"
    return default if default in BYTES else earlier.get(default, lead)


def _allowed(operator: Operator, role: str) -> tuple[str, ...]:
    operands = [operand for operand in operator.operands if operand.role == role]
    if role == "compute":
        return "f32", "f64"
    if operands[0].accepts:
        return operands[0].accepts
    if any(operand.kind == "index" for operand in operands):
        return ("i64",)
    return tuple(DTYPES) if operator.takes_integers or all(o.output for o in operands) else REALS


def complete_dtypes(operator: Operator, given: Any) -> dict[str, str]:
    """Every role's dtype, from x's or from a mapping. A variant operand's role is there only if given."""
    lead = operator.lead.role
    roles = dict.fromkeys([lead, *(operand.role for operand in operator.operands), "compute"])
    named = {}
    for key, value in given.items() if isinstance(given, Mapping) else [(lead, given)]:
        role = key if key in roles else {"x": lead}.get(str(key).lower(), str(key).lower())
        if role not in roles:
            raise unknown(f"role of {operator.name}", key, roles)
        named[role] = dtype_name(value)
    if lead not in named:
        raise InputError(f"dtypes must give the type of {lead}")
    required = {"compute", *(operand.role for operand in operator.operands if not operand.variant)}
    dtypes = {lead: named[lead]}
    for role in roles:
        if role in named or role in required:
            default = default_dtype(operator, role, dtypes)
            allowed = _allowed(operator, role)
            dtypes[role] = named.get(role, default)
            if dtypes[role] not in allowed:
                choices = " or ".join(filter(None, (", ".join(allowed[:-1]), allowed[-1])))
                raise InputError(f"the dtype of {role} must be {choices}; it is {dtypes[role]}")
    return dtypes


def with_dtypes(operator: Operator, given: Any) -> tuple[Operator, dict[str, str]]:
    """The variant that has the roles which `given` names, and every role's dtype."""
    named = given.items() if isinstance(given, Mapping) else ()
    operator = operator.fitted({str(role).lower(): dtype for role, dtype in named})
    return operator, complete_dtypes(operator, given)


def unusual_dtypes(operator: Operator, dtypes: Mapping[str, str]) -> dict[str, str]:
    """The roles, x aside, that `complete_dtypes` must be given to arrive at `dtypes`."""
    variants = {operand.role for operand in operator.operands if operand.variant}
    return {
        role: dtype
        for role, dtype in dtypes.items()
        if role != operator.lead.role and (role in variants or dtype != default_dtype(operator, role, dtypes))
    }
