"""The distribution of a model's outputs when its inputs are random."""
