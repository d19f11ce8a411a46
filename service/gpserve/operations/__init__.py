"""What the service does, independent of HTTP.

`definitions` declares each operation as an `OperationSpec`, and `service.Service` runs them.
"""
