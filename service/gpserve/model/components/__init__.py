"""Many correlated targets, modelled through their principal components."""
