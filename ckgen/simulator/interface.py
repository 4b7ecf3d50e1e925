"""The values that pass to the interpreter. native/interface.hpp declares and explains the same ones."""

from ctypes import POINTER, Structure, c_bool, c_char, c_char_p, c_int32, c_uint8, c_uint32, c_uint64
from enum import IntEnum, IntFlag


class Kind(IntEnum):
    INTEGER = 0
    REAL = 1
    LITERAL = 2
    SCALAR = 3
    VECTOR = 4


class Space(IntEnum):
    GLOBAL = 0
    FLAT = 1
    SHARED = 2
    PRIVATE = 3


class Variation(IntFlag):
    """What the hardware leaves open. Each flag chooses the second of two ways."""

    MASKED_LANES = 1
    REGISTERS = 2
    SHARED_MEMORY = 4
    ORDER = 8


class Operand(Structure):
    _fields_ = (
        ("value", c_uint64),
        *((name, c_uint8) for name in ("kind", "words", "shift", "bits")),
        *((name, c_bool) for name in ("sign_extends", "preserves", "is_half", "absolute", "negated")),
    )


class Instruction(Structure):
    _fields_ = (
        ("operation", c_uint32),
        ("cost", c_uint8),
        ("space", c_uint8),
        ("bytes", c_uint8),
        ("clamps", c_bool),
        ("operands", Operand * 5),
    )


class Region(Structure):
    _fields_ = (("start", c_uint64), ("end", c_uint64), ("writable", c_bool), ("bytes_read", c_uint64))


class Dispatch(Structure):
    _fields_ = (
        ("instructions", c_char_p),
        ("offsets", POINTER(c_uint32)),
        ("instruction_count", c_uint32),
        ("entry", c_uint32),
        ("image", c_uint64),
        ("regions", POINTER(Region)),
        ("region_count", c_uint32),
        ("grid", c_uint32 * 3),
        ("block", c_uint32),
        ("lanes", c_uint32),
        ("vector_registers", c_uint32),
        ("shared_bytes", c_uint32),
        ("private_bytes", c_uint32),
        ("user_scalars", c_uint32 * 16),
        ("user_scalar_count", c_uint32),
        ("block_id_registers", c_int32 * 3),
        ("packs_block_ids", c_bool),
        ("variations", c_uint32),
    )


class Outcome(Structure):
    _fields_ = (
        ("vector_instructions", c_uint64),
        ("vector_cost", c_uint64),
        ("serial_trips", c_uint32),
        ("masked_read", c_int32),
        ("instruction", c_uint32),
        ("block", c_uint32 * 3),
        ("wave", c_uint32),
        ("address", c_uint64),
        ("fault", c_char * 120),
    )
