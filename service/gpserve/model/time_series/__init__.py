"""Time structure: candidate periods, the kernel's components, their selection, and backtests."""
