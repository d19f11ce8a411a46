"""The client's typed methods, options and results, which `make openapi` generates."""
