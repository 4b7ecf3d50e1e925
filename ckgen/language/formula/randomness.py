"""`random`, as templates/ops/random.hip computes it, for arrays of 64-bit integers that wrap round."""

from ckgen.language.formula.reductions import Array

COST = 16  # instructions
_WORD = 2**32 - 1


def _signed(bits: int) -> int:
    return (bits + 2**63) % 2**64 - 2**63


def _folded(bits: Array, shift: int) -> Array:
    return bits ^ ((bits >> shift) & (2 ** (64 - shift) - 1))


def _scrambled(bits: Array) -> Array:
    bits = _folded(bits, 30) * _signed(0xBF58476D1CE4E5B9)
    return _folded(_folded(bits, 27) * _signed(0x94D049BB133111EB), 31)


def uniform_bits(seed: Array, stream: int, position: Array) -> Array:
    """Integers from 0 to 2^24 - 1."""
    key = _scrambled(_scrambled(seed) + _signed((stream + 1) * 0x9E3779B97F4A7C15))
    position = position + (key ^ key)  # Inductor would multiply a bare position in 32 bits, and fail.
    word = (position * 0x9E3779B1 + key) & _WORD
    word = (_folded(word, 16) * 0x85EBCA6B + (key >> 32) + (position >> 32) * 0x9E3779B1) & _WORD
    word = _folded(word, 13) * 0xC2B2AE35 & _WORD
    return (_folded(word, 16) * 0x7FEB352D & _WORD) >> 8
