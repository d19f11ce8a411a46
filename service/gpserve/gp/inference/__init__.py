"""Objectives for the optimiser: the log marginal likelihood under each kind of likelihood."""
