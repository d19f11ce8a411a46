"""Benchmarks of speed, accuracy and resilience. `make bench` runs them."""

from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
