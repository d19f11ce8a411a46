"""Every error that a user can get. Each is classified once, and each protocol renders it."""

from collections.abc import Iterable
from difflib import get_close_matches


class GPServeError(Exception):
    """An error whose message names the field, the value, the rule and the remedy."""

    status = 500
    title = "Internal error"


class InvalidInput(GPServeError):
    status = 422
    title = "Invalid input"


class NotFound(GPServeError):
    status = 404
    title = "Not found"


class Unauthorized(GPServeError):
    status = 401
    title = "Key required"


class Forbidden(GPServeError):
    status = 403
    title = "Forbidden"


class MethodNotAllowed(GPServeError):
    status = 405
    title = "Method not allowed"


class RequestTimeout(GPServeError):
    """The request's body arrived too slowly."""

    status = 408
    title = "Request timeout"


class Conflict(GPServeError):
    status = 409
    title = "Conflict"


class TooLarge(GPServeError):
    status = 413
    title = "Over a limit"


class UnsupportedMedia(GPServeError):
    status = 415
    title = "Unsupported media type"


class Busy(GPServeError):
    """Back-pressure: the same request may be sent again after `retry_after` seconds."""

    status = 429
    title = "Busy"
    retry_after = 1


class Unavailable(Busy):
    """The service is stopping, or cannot reach its store, its cluster or a worker."""

    status = 503
    title = "Unavailable"
    retry_after = 5


class Damaged(GPServeError):
    """Stored data fails its checksum. A retry cannot help, so the status is not 5xx."""

    status = 409
    title = "Damaged model"


class StorageFull(GPServeError):
    status = 507
    title = "Storage full"


class Cancelled(GPServeError):
    status = 409
    title = "Cancelled"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence naming the choice nearest to `word`, with a leading space; empty if none is."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.5)
    return f' Did you mean "{by_folded[nearest[0]]}"?' if nearest else ""
