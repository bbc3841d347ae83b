"""exp and log as branch-free polynomials, good to about two units in the last place.

A call to the C library stops the compiler from vectorising a loop; these do not.
"""

import numpy as np

from plait.kernels import inline_in_order

_LOG2_E = 1.4426950408889634
# ln 2 in two parts, the first with trailing zero bits, so that a whole number times it is exact.
_LN2_HIGH = 0.6931471803691238
_LN2_LOW = 1.9082149292705877e-10
# Adding this rounds a float to a whole number and leaves that number in the low bits.
_ROUNDER = 1.5 * 2.0**52
_SINGLE_ROUNDER = np.float32(1.5 * 2.0**23)
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_ROOT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))
_ONE_BITS = int(np.float64(1.0).view(np.int64))


@inline_in_order
def exp(x: float) -> float:
    """e ** x for x up to 709. Below -708, and at -inf, it is 0."""
    bounded = x if x > -708.0 else -708.0
    rounded = bounded * _LOG2_E + _ROUNDER
    power = rounded - _ROUNDER
    r = bounded - power * _LN2_HIGH - power * _LN2_LOW
    r2 = r * r
    r4 = r2 * r2
    low = (1 / 2 + r * (1 / 6)) + r2 * (1 / 24 + r * (1 / 120))
    middle = (1 / 720 + r * (1 / 5040)) + r2 * (1 / 40320 + r * (1 / 362880))
    high = (1 / 3628800 + r * (1 / 39916800)) + r2 * (1 / 479001600 + r * (1 / 6227020800))
    series = 1.0 + (r + r2 * (low + r4 * (middle + r4 * high)))
    two_to_power = np.int64((np.float64(rounded).view(np.int64) - _ROUNDER_BITS + 1023) << 52).view(np.float64)
    return series * two_to_power if x > -708.0 else 0.0


@inline_in_order
def exp_single(x: np.float32) -> np.float32:
    """`exp` in float32, for x up to 88, which takes half the terms and fills twice the lanes. Below -87 it is 0."""
    single = np.float32
    bounded = x if x > single(-87) else single(-87)
    rounded = bounded * single(_LOG2_E) + _SINGLE_ROUNDER
    power = rounded - _SINGLE_ROUNDER
    r = bounded - power * single(0.693359375) + power * single(2.12194440e-4)
    high = single(1 / 24) + r * (single(1 / 120) + r * (single(1 / 720) + r * single(1 / 5040)))
    series = single(1) + r * (single(1) + r * (single(1 / 2) + r * (single(1 / 6) + r * high)))
    two_to_power = np.int32((single(rounded).view(np.int32) + 127) << 23).view(np.float32)
    return series * two_to_power if x > single(-87) else single(0)


@inline_in_order
def log(x: float) -> float:
    """ln x for a finite x of at least 1e-307. At 0 it is -inf."""
    bits = np.float64(x).view(np.int64)
    exponent = ((bits + (_ONE_BITS - _ROOT_HALF_BITS)) >> 52) - 1023
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    power = np.int64(exponent + _ROUNDER_BITS).view(np.float64) - _ROUNDER
    s = (mantissa - 1.0) / (mantissa + 1.0)
    s2 = s * s
    s4 = s2 * s2
    s8 = s4 * s4
    low = (2 / 3 + s2 * (2 / 5)) + s4 * (2 / 7 + s2 * (2 / 9))
    high = (2 / 11 + s2 * (2 / 13)) + s4 * (2 / 15 + s2 * (2 / 17))
    series = 2.0 * s + s * s2 * (low + s8 * (high + s8 * (2 / 19)))
    return power * _LN2_HIGH + (series + power * _LN2_LOW) if x > 0.0 else -np.inf
