"""The local service: listening on a port, or in process for the duration of one command."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from gpserve.endpoints import MODELS_PATH, Endpoint
from gpserve.errors import InvalidInput, NotFound
from gpserve.settings import Settings

if TYPE_CHECKING:
    from gpserve.client import Client


def run_server(flags: Mapping[str, list[str]]) -> None:
    from gpserve import server

    server.serve(_load_settings({name: values[-1] for name, values in flags.items()}))


def create_local_client(store: str | None, command: Endpoint) -> Client:
    """Open `store` in process. Only a command that creates a model may create the store."""
    from gpserve.client import Client

    settings = _load_settings({"store": store} if store else {})
    if not command.path.startswith((MODELS_PATH, "/v1/jobs")):
        return Client.local()
    store_exists = settings.is_remote or Path(settings.store).expanduser().is_dir()
    creates_model = command.writes and not command.path_parameters
    if store_exists or creates_model:
        return Client.local(settings.store)
    if command.path == MODELS_PATH and not store:
        return Client.local()
    raise NotFound(
        f"There is no store at {settings.store}. Train a model first, or pass --store or --url."
    )


def _load_settings(flags: Mapping[str, Any]) -> Settings:
    """Merge `flags` over the environment. An error names the flag or variable that is invalid."""
    try:
        return Settings(**flags)
    except ValidationError as error:
        messages = []
        for detail in error.errors():
            name = str(detail["loc"][0])
            source = f"--{name}" if name in flags else f"GPSERVE_{name.upper()}"
            messages.append(f"{source}: {detail['msg']}.")
        raise InvalidInput(" ".join(messages)) from None
