"""Every import from outside the documented interfaces, so that a refactoring edits one module.

The rest of the package uses HTTP, the public client and the command line.
"""

from gpserve.settings import Settings
from tests.engines import DaskCluster, start_s3_server
from tests.polling import wait_until
from tests.servers import Server

__all__ = ["DEFAULT_SETTINGS", "DaskCluster", "Server", "start_s3_server", "wait_until"]

DEFAULT_SETTINGS = Settings.model_construct()
