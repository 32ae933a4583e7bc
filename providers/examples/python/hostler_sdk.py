"""What any provider in Python needs: the contract's errors, and a blocking HTTP client.

The host checks each URL, adds the credential, and follows no redirect.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from componentize_py_types import Err, Ok
from wit_world.imports import outgoing_handler, streams
from wit_world.imports import wasi_http_types as http
from wit_world.imports.hostler_provider_types import Environment, Error, ErrorKind, Failure

# The most that one blocking write takes.
WRITE_BYTES = 4096


def error(kind: ErrorKind, message: str, retry_after_ms: int | None = None) -> Err[Error]:
    """Raise this to fail a call. Any other exception is a crash, which counts as `uncertain`."""
    return Err(Error(kind, message, retry_after_ms))


def endpoint(env: Environment, name: str) -> str:
    """The URL that the operator granted under this name, with no trailing slash."""
    urls: dict[str, str] = {granted.name: granted.url for granted in env.endpoints}
    if name not in urls:
        raise error(ErrorKind.INVALID, f"the environment has no `{name}` endpoint")
    return urls[name].rstrip("/")


def each_id(ids: list[str], act: Callable[[str], object]) -> list[Failure]:
    """Acts on each id in turn, so that a bad one holds up no other.

    Once the cloud throttles or refuses the credential, the rest fail in the same way, unsent.
    """
    failures: list[Failure] = []
    for place, one in enumerate(ids):
        try:
            act(one)
        except Err as failed:
            if failed.value.kind in (ErrorKind.THROTTLED, ErrorKind.UNAUTHORIZED):
                return failures + [Failure(rest, failed.value) for rest in ids[place:]]
            failures.append(Failure(one, failed.value))
    return failures


@dataclass
class Response:
    status: int
    body: bytes
    headers: dict[str, str]

    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except ValueError as cause:
            raise error(ErrorKind.UNCERTAIN, f"unreadable reply from the cloud: {cause}") from None

    def error(self, message: str, kind: ErrorKind | None = None) -> Err[Error]:
        """With the reply's `Retry-After` and, unless given, the kind that the status means."""
        usual = {
            401: ErrorKind.UNAUTHORIZED,
            403: ErrorKind.UNAUTHORIZED,
            408: ErrorKind.UNCERTAIN,
            409: ErrorKind.NOT_READY,
            423: ErrorKind.NOT_READY,
            429: ErrorKind.THROTTLED,
        }
        other = ErrorKind.INVALID if 400 <= self.status < 500 else ErrorKind.UNCERTAIN
        seconds = self.headers.get("retry-after", "")
        wait = min(int(seconds), 86400) * 1000 if seconds.isdecimal() else None
        return error(kind or usual.get(self.status, other), message, wait)


def send(method: str, url: str, body: object = None) -> Response:
    """Sends `body` as JSON. Fails only where no whole reply came; look at the status yourself."""
    try:
        return _exchange(method, url, b"" if body is None else json.dumps(body).encode())
    except Err as failed:
        # The host adds the cause to these messages.
        match failed.value:
            case http.ErrorCode_ConnectionRefused():
                raise error(ErrorKind.NOT_READY, "cannot reach the cloud") from None
            case http.ErrorCode_ConfigurationError():
                raise error(ErrorKind.UNAUTHORIZED, "no credential") from None
            case http.ErrorCode_HttpRequestDenied():
                raise error(ErrorKind.INVALID, "the host refused a request") from None
        raise error(ErrorKind.UNCERTAIN, "no whole reply from the cloud") from None


def _exchange(method: str, url: str, content: bytes) -> Response:
    parts = urlsplit(url)
    headers = [("content-type", b"application/json")] if content else []
    request = http.OutgoingRequest(http.Fields.from_list(headers))
    request.set_method(http.Method_Other(method))
    request.set_scheme(http.Scheme_Http() if parts.scheme == "http" else http.Scheme_Https())
    request.set_authority(parts.netloc)
    request.set_path_with_query((parts.path or "/") + (f"?{parts.query}" if parts.query else ""))
    body = request.body()
    with outgoing_handler.handle(request, None) as pending:
        _write(body, content)
        with pending.subscribe() as arrival:
            arrival.block()
        outcome = pending.get()
    assert isinstance(outcome, Ok), "a reply that has arrived can be taken once"
    if isinstance(outcome.value, Err):
        raise outcome.value
    with outcome.value.value as reply:
        with reply.headers() as fields:
            named = {name.lower(): value.decode("latin-1") for name, value in fields.entries()}
        with reply.consume() as incoming, incoming.stream() as stream:
            return Response(reply.status(), _read(stream), named)


def _write(body: http.OutgoingBody, content: bytes) -> None:
    try:
        with body.write() as stream:
            for start in range(0, len(content), WRITE_BYTES):
                stream.blocking_write_and_flush(content[start : start + WRITE_BYTES])
        http.OutgoingBody.finish(body, None)
    except Err:
        # A refused request is not read; the reply then says why.
        pass


def _read(stream: streams.InputStream) -> bytes:
    chunks = []
    try:
        while True:
            chunks.append(stream.blocking_read(1 << 16))
    except Err as ended:
        if not isinstance(ended.value, streams.StreamError_Closed):
            raise
    return b"".join(chunks)
