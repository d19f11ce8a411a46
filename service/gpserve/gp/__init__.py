"""Gaussian-process regression: arrays in, arrays out, all in the user's own units."""
