"""Executors run a task in the calling thread, in a worker process or on a Dask cluster."""
