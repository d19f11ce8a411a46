"""The Python client of the native API."""

from gpserve.client.client import Client
from gpserve.client.connection import TimedOut, Unreachable
from gpserve.client.model import Model
from gpserve.client.tables import File

__all__ = ["Client", "File", "Model", "TimedOut", "Unreachable"]
