"""Secure aggregation (Bonawitz et al., CCS 2017), with no I/O. docs/secure-aggregation.md describes it.

Only `identity`, `masks`, `party` and `collector` import `cryptography`.
"""
