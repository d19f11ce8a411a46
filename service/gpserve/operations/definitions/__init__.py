"""The declaration of each operation: its schemas, handler, cost and access."""
