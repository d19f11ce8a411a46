"""The options of a request, translated to the configuration of `gpserve.gp`."""
