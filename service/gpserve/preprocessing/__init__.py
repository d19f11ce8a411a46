"""Conversion between tables and numeric arrays: type inference, encoding and duplicate rows."""
