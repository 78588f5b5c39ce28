"""Values that follow from a row's id, so that any row can be checked without a copy of the table."""

import pyarrow as pa
import pyarrow.compute as pc

_MIXERS = [pa.scalar(factor, pa.uint64()) for factor in (0x9E37_79B9_7F4A_7C15, 0xD6E8_FEB8_6659_FD93)]


def remainder(numbers: pa.Array, divisor: int) -> pa.Array:
    return pc.subtract(numbers, pc.multiply(pc.divide(numbers, divisor), divisor))


def noise(ids: pa.Array, salt: int) -> pa.Array:
    """63 bits that depend only on the id and the salt."""
    bits = pc.add(ids, salt << 40).cast(pa.uint64())
    for factor in _MIXERS:
        bits = pc.multiply(pc.bit_wise_xor(bits, pc.shift_right(bits, pa.scalar(29, pa.uint64()))), factor)
    return pc.shift_right(bits, pa.scalar(1, pa.uint64())).cast(pa.int64())
