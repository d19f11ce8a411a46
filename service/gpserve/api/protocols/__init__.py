"""Standard protocols through which existing tools can call any stored model."""
