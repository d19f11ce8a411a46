"""Prints the OpenAPI specification, for `make openapi`."""

import json

from gpserve.api.app import get_specification

print(json.dumps(get_specification(), indent=1))
