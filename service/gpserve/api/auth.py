"""Authorisation: by key or, on a server without keys, by the Host and Origin of the request."""

import base64
import binascii
from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import urlsplit

from fastapi import Security, params
from fastapi.requests import HTTPConnection
from fastapi.security import HTTPBearer
from pydantic import SecretStr

from gpserve.api.context import get_context
from gpserve.errors import Forbidden, Unauthorized
from gpserve.operations.spec import Access
from gpserve.settings import Settings


class Authenticator:
    def __init__(self, settings: Settings) -> None:
        self._main_key = _encode_key(settings.api_key)
        self._predict_key = _encode_key(settings.predict_key)
        self._allowed_origins = settings.allowed_origins
        self._allowed_hosts = {host.lower() for host in settings.allowed_hosts}
        # A keyless server that is open to a network is called by names that are not known here.
        self._allows_any_host = "*" in self._allowed_hosts or not (
            self._allowed_hosts or settings.is_loopback
        )
        self._last_allowed_host: bytes | None = None

    def authorise_headers(self, headers: dict[bytes, bytes], access: Access) -> None:
        """Raises unless the request has this level of access."""
        if not (self._main_key or self._predict_key):
            self._reject_cross_site_request(headers)
            return
        key = _parse_authorization(headers.get(b"authorization", b""))
        if not key:
            raise Unauthorized(
                'This server needs a key. Send it as "Authorization: Bearer KEY", or as the '
                "password of Basic authentication."
            )
        if compare_digest(key, self._main_key):
            return
        if not compare_digest(key, self._predict_key):
            raise Unauthorized("The key is not valid. Send the one in GPSERVE_API_KEY.")
        if access is Access.FULL:
            raise Forbidden(
                "This key may only query models. This request needs the one in GPSERVE_API_KEY."
            )

    def _reject_cross_site_request(self, headers: dict[bytes, bytes]) -> None:
        """Any page that the user visits can make their browser call a loopback address."""
        host = headers.get(b"host", b"localhost")
        if host != self._last_allowed_host:
            if not (self._allows_any_host or self._is_allowed_host(host.decode("latin-1"))):
                raise Forbidden(
                    "A server without a key responds only as localhost or by its address. Add "
                    "this host name to GPSERVE_ALLOWED_HOSTS, or set GPSERVE_API_KEY."
                )
            self._last_allowed_host = host
        if origin := headers.get(b"origin"):
            is_same_origin = origin.partition(b"://")[2] == host
            is_allowed = is_same_origin or origin.decode("latin-1") in self._allowed_origins
        else:  # An image or a link sends no Origin.
            is_allowed = headers.get(b"sec-fetch-site") not in (b"cross-site", b"same-site")
        if not (is_allowed or "*" in self._allowed_origins):
            raise Forbidden(
                "A page from another origin may not call a server without a key. Add its origin "
                "to GPSERVE_ALLOWED_ORIGINS."
            )

    def _is_allowed_host(self, host: str) -> bool:
        """DNS rebinding can point any domain at this machine, but cannot change an IP address."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            if name != "localhost" and name not in self._allowed_hosts:
                ip_address(name)
        except ValueError:
            return False
        return True


class _AccessCheck(HTTPBearer):
    """A security scheme, so that FastAPI documents it."""

    def __init__(self, access: Access) -> None:
        super().__init__(scheme_name="bearer")
        self._access = access

    async def __call__(self, request: HTTPConnection) -> None:
        authorise_request(request, self._access)


def require_access(access: Access) -> params.Depends:
    """A route's dependency. List it first, so that a rejected request's body is never read."""
    dependency: params.Depends = Security(_AccessCheck(access))
    return dependency


def authorise_request(request: HTTPConnection, access: Access) -> None:
    context = get_context(request)
    context.authenticator.authorise_headers(context.headers, access)


def _encode_key(key: SecretStr | None) -> bytes:
    return key.get_secret_value().strip().encode() if key else b""


def _parse_authorization(header: bytes) -> bytes:
    """The bearer token or the Basic password; empty if the header holds neither."""
    scheme, _, credentials = header.partition(b" ")
    match scheme.lower():
        case b"bearer":
            return credentials.strip()
        case b"basic":
            try:
                return base64.b64decode(credentials).partition(b":")[2]
            except binascii.Error:
                pass
    return b""
