"""A regular package, because one of the benchmarks' peers installs its own `tests`."""
