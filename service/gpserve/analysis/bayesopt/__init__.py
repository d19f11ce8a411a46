"""Bayesian optimisation and active learning: which runs of a simulator to make next."""
