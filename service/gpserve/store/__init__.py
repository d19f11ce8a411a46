"""Persistent storage of models: the only state that workers and replicas share."""
