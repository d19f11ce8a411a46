"""The one description of every request and answer."""
