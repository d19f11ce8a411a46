"""Request execution: retries, job polling, and the mapping of error responses to exceptions."""

import random
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

import httpx

from gpserve import errors
from gpserve.client.request_body import JSON, RequestBody, encode_query
from gpserve.client.results import parse_response
from gpserve.endpoints import Endpoint
from gpserve.errors import GPServeError, InvalidInput, Unavailable
from gpserve.schemas.jobs import Job, JobError

type ProgressCallback = Callable[[str, float], object]
"""Called with the stage of a job and its completed fraction, from 0 to 1."""
type JobPolicy = Literal["never", "if_large", "always"]
"""When a request runs as a job. With a progress callback, it always does."""

PAGE_SIZE = 1000
# A smaller table is fitted so quickly that the overhead of a job would be noticeable.
_MIN_JOB_BYTES = 50_000
# Read timeouts are not retried: the service may still be running the first request.
_RETRYABLE_STATUSES = (429, 502, 503)
_RETRYABLE_ERRORS = (httpx.NetworkError, httpx.RemoteProtocolError, httpx.ConnectTimeout)
_INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.2, 30.0
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.01, 0.25
# The polling interval grows with the elapsed time, and so adds at most this fraction to it.
_POLL_FRACTION = 0.05
_ERROR_TYPES = [
    value
    for value in vars(errors).values()
    if isinstance(value, type) and issubclass(value, GPServeError)
]


class Unreachable(Unavailable):
    """The service did not respond."""

    title = "Unreachable"


class TimedOut(Unreachable):
    status = 504
    title = "Timed out"


class Request(NamedTuple):
    method: str
    path: str
    body: RequestBody = RequestBody()
    accept: str = JSON
    writes: bool = False
    """Whether it changes the store, and so needs an Idempotency-Key to be retried."""
    job_policy: JobPolicy = "never"


@dataclass(frozen=True)
class Connection:
    http: httpx.Client
    retries: int
    in_process: bool = False
    """If true, no request can time out and no response can be lost."""

    def execute_request(
        self, request: Request, progress: ProgressCallback | None = None
    ) -> httpx.Response:
        """Return the final response. If the request runs as a job, an interrupt cancels the job."""
        needs_key = request.writes and not self.in_process
        headers = {"idempotency-key": secrets.token_urlsafe(18)} if needs_key else {}
        if not progress:
            if request.job_policy == "never" or self.in_process:
                return self._send_with_retries(request, **headers)
            if request.job_policy == "if_large" and len(request.body.content) < _MIN_JOB_BYTES:
                with suppress(TimedOut):  # resubmitted as a job, with the same Idempotency-Key
                    return self._send_with_retries(request, **headers)
        accepted = self._send_with_retries(request, prefer="respond-async", **headers)
        return self._wait_for_job(parse_response(Job, accepted), request.accept, progress)

    def fetch_all_pages(
        self, path: str, key: str, query: Mapping[str, Any] | None = None
    ) -> list[dict[str, Any]]:
        """Return the items under `key`, concatenated over all pages of the listing at `path`."""
        items, cursor = [], None
        while True:
            paging = encode_query({"limit": PAGE_SIZE, "after": cursor}).query
            body = RequestBody(query={**paging, **(query or {})})
            page = self.execute_request(Request("GET", path, body)).json()
            items += page[key]
            if (cursor := page["next"]) is None:
                return items

    def _wait_for_job(
        self, job: Job, accept: str, progress: ProgressCallback | None
    ) -> httpx.Response:
        path, start_time = f"/v1/jobs/{job.id}", time.monotonic()
        try:
            while not job.ended:
                if progress:
                    progress(job.stage, job.progress)
                elapsed = time.monotonic() - start_time
                time.sleep(min(_MIN_POLL_SECONDS + _POLL_FRACTION * elapsed, _MAX_POLL_SECONDS))
                job = parse_response(Job, self._send_with_retries(Request("GET", path)))
        except Unavailable as error:
            raise type(error)(f"{error} Job {job.id} may still be running.") from error
        except BaseException:
            with suppress(httpx.HTTPError):
                self.http.delete(path, timeout=5)
            raise
        if job.error:
            raise _build_exception(job.error)
        if progress:
            progress(job.stage, job.progress)
        return self._send_with_retries(Request("GET", f"{path}/result", accept=accept))

    def _send_with_retries(self, request: Request, **headers: str) -> httpx.Response:
        """Retrying is safe, because a request is either idempotent or has an Idempotency-Key."""
        headers["accept"] = request.accept
        if request.method in ("POST", "PUT"):
            headers["content-type"] = request.body.media_type
        http_request = self.http.build_request(
            request.method,
            request.path,
            content=request.body.content or None,
            params=request.body.query or None,
            headers=headers,
        )
        attempt = 0
        while True:
            backoff = _INITIAL_BACKOFF_SECONDS * 2**attempt
            try:
                response = self.http.send(http_request)
            except httpx.RequestError as error:
                if attempt >= self.retries or not isinstance(error, _RETRYABLE_ERRORS):
                    raise self._translate_transport_error(error) from error
            else:
                is_html = response.headers.get("content-type", "").startswith("text/html")
                if response.is_success and not is_html:
                    return response
                if attempt >= self.retries or response.status_code not in _RETRYABLE_STATUSES:
                    raise _translate_error_response(response)
                with suppress(KeyError, ValueError):
                    backoff = max(backoff, int(response.headers["retry-after"]))
            # The jitter keeps clients that were rejected together from retrying together.
            time.sleep(min(backoff, _MAX_BACKOFF_SECONDS) * random.uniform(1, 1.25))
            attempt += 1

    def _translate_transport_error(self, error: httpx.RequestError) -> Unreachable:
        url = self.http.base_url.copy_with(userinfo=b"")
        if isinstance(error, httpx.ReadTimeout):
            return TimedOut(f"The request to {url} timed out. Increase `timeout`.")
        cause = str(error).rstrip(".") or type(error).__name__
        return Unreachable(
            f"Cannot reach {url}: {cause}. Check the URL, or start a service with `gpserve serve`."
        )


def format_path(endpoint: Endpoint, parameters: Mapping[str, str]) -> str:
    """Substitute `parameters` into the endpoint's path, each as exactly one segment."""
    return endpoint.path.format_map(
        {name: _quote_segment(value) for name, value in parameters.items()}
    )


def _quote_segment(name: str) -> str:
    """Reject "/", "." and "..", which select another route even when percent-encoded."""
    if "/" in name or not name.strip("."):
        raise InvalidInput(f'"{name}" is not a valid name. Use letters, digits, "_", "." and "-".')
    return quote(name, safe="@")


def _translate_error_response(response: httpx.Response) -> GPServeError:
    try:
        return _build_exception(parse_response(JobError, response))
    except ValueError:  # the response is from a proxy or an unrelated server
        status, title = response.status_code, response.reason_phrase
        redirect = f" to {response.headers['location']}" if response.has_redirect_location else ""
        detail = f"The response was {status} {title}{redirect}, not from gpserve. Check the URL."
        return _build_exception(JobError(status=status, title=title, detail=detail))


def _build_exception(problem: JobError) -> GPServeError:
    """Select the exception class by status and title, or else by status alone."""
    if problem.status in (502, 504):  # from a proxy that could not reach the service
        return (TimedOut if problem.status == 504 else Unreachable)(problem.detail)
    by_status = [error_type for error_type in _ERROR_TYPES if error_type.status == problem.status]
    by_title = [error_type for error_type in by_status if error_type.title == problem.title]
    error = (by_title or by_status or [GPServeError])[0](problem.detail)
    error.status, error.title = problem.status, problem.title
    return error
