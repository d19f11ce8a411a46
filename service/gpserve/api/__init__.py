"""HTTP: the native routes, UM-Bridge and the Open Inference Protocol, over one `Service`."""
