"""Learning hyperparameters and choosing among models. Start at `fit`."""
