"""Fault-injection and load scripts. Run each from the repository's root, and see its `--help`:

python -m benchmarks.resilience.{kills,replicas,dask_loss,soak,limits}

Each prints its measurements as JSON, and exits with code 1 if it found a fault.
"""
