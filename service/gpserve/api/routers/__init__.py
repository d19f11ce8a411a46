"""The routes of the native API, and the health probes."""
