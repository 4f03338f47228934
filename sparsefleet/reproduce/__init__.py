"""Sweeps of simulated runs, and the two papers' tables. docs/reproduce.md describes them."""
