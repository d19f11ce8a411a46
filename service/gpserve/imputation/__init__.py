"""Missing values in encoded rows, estimated from the other columns."""
