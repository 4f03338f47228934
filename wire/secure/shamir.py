"""Shamir's threshold sharing, over the largest prime below 2¹²⁸."""

import math
import secrets
from collections.abc import Mapping, Sequence
from functools import lru_cache

PRIME = 2**128 - 159


def new_secret() -> int:
    return secrets.randbelow(PRIME)


def share(secret: int, threshold: int, points: Sequence[int]) -> list[int]:
    """A share for each point, none of which may be 0. Fewer than `threshold` say nothing of the secret."""
    coefficients = [*(new_secret() for _ in range(threshold - 1)), secret]
    shares = []
    for point in points:
        value = 0
        for coefficient in coefficients:
            value = value * point + coefficient
        shares.append(value % PRIME)
    return shares


def recover(shares: Mapping[int, int]) -> int:
    """From shares by point."""
    factors = _lagrange_factors(tuple(shares))
    return sum(factor * value for factor, value in zip(factors, shares.values(), strict=True)) % PRIME


@lru_cache(maxsize=8)  # in a complete graph, all secrets are recovered from the same points
def _lagrange_factors(points: tuple[int, ...]) -> list[int]:
    product = math.prod(points)
    return [
        product
        // point
        * pow(math.prod(other - point for other in points if other != point), -1, PRIME)
        % PRIME
        for point in points
    ]
