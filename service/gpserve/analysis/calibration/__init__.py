"""Bayesian calibration of a simulator's parameters to field data."""
