"""Choosing what a request leaves open: the scales, the likelihood and the kernel."""
