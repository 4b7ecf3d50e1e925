"""Brings an instruction's names, on each chip and in each encoding, to the one in the interpreter's table."""

import re
from functools import cache

# Each is applied in turn.
_RESPELLINGS = {
    r"_(e32|e64|sdwa|dpp|e64_dpp)$": "",
    r"^v_dual_": "v_",
    # These are gfx9's.
    r"^ds_read": "ds_load",
    r"^ds_write": "ds_store",
    r"(load|store)2(st64)?": r"\1_2addr\2",
    r"_ubyte(?!\d)": "_u8",
    r"_sbyte": "_i8",
    r"_byte": "_b8",
    r"_ushort": "_u16",
    r"_sshort": "_i16",
    r"_short": "_b16",
    r"_dword(?:x(\d+))?": lambda match: f"_b{32 * int(match[1] or 1)}",
    r"(_[biu]\d+)(_d16(?:_hi)?)$": r"\2\1",
    r"^s_(and|or)n2": r"s_\1_not1",
    r"^s_ff1": "s_ctz",
    r"^s_flbit_i32_b": "s_clz_i32_u",
    r"^s_flbit_i32$": "s_cls_i32",
    r"^v_ffbl_b32": "v_ctz_i32_b32",
    r"^v_ffbh_u32": "v_clz_i32_u32",
    r"^v_ffbh_i32": "v_cls_i32",
    r"^v_(add|sub|subrev)_([iu](16|32))$": r"v_\1_nc_\2",
    r"^v_(add|sub)[cb](rev)?_co_": r"v_\1\2_co_ci_",
    r"^v_accvgpr_[a-z]+": "v_mov",
    r"_legacy(_[fiu]16)": r"\1",
    # These are gfx12's.
    r"_stride64": "st64",
    r"^s_(add|sub|addk)_co_([iu]32)": r"s_\1_\2",
    r"^s_add_co_ci": "s_addc",
    r"^s_sub_co_ci": "s_subb",
    r"^v_mad_co_": "v_mad_",
    r"_num_": "_",
    r"^s_barrier_wait": "s_barrier",
    r"^(?:v_s|s)_((?!cmp)\w*f(16|32))": r"v_\1",
    # These differ in nothing that is modelled.
    r"_saveexec_b\d+": "_saveexec",
    r"^v_rcp_iflag": "v_rcp",
    r"^v_(fma|mad)[am]k": r"v_\1",
}


@cache
def respelt(name: str) -> str:
    for pattern, replacement in _RESPELLINGS.items():
        name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
    return name
