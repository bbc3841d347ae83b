"""What is checked of every request before it is routed: its host, its origin, its token and its size."""

import base64
import hmac
import ipaddress
import json
import logging
import traceback
from collections.abc import Callable, Collection
from contextlib import suppress
from urllib.parse import parse_qs, urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_BYTES = 1_000_000
# Rasa's client sends its token in the body.
_RASA = "/model/parse"


class Refusal(Exception):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status

    def response(self) -> JSONResponse:
        headers = {401: {"WWW-Authenticate": 'Basic realm="plait"'}, 503: {"Retry-After": "1"}}.get(self.status)
        return JSONResponse({"error": str(self).encode(errors="replace").decode()}, self.status, headers)


class Guard:
    def __init__(
        self, app: ASGIApp, token: str | None, hosts: Collection[str], on_response: Callable[[Scope, int], None]
    ) -> None:
        self.app, self.token, self.on_response = app, token, on_response
        self.hosts = {"localhost", *(host.lower() for host in hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def counting(message: Message) -> None:
            if message["type"] == "http.response.start":
                self.on_response(scope, message["status"])
            await send(message)

        try:
            body = await self._admitted(scope, receive)
        except Refusal as refusal:
            return await refusal.response()(scope, receive, counting)
        except ConnectionResetError:
            return None
        unread = [{"type": "http.request", "body": body}]

        async def replaying() -> Message:
            return unread.pop() if unread else await receive()

        try:
            await self.app(scope, replaying, counting)
        except Exception as error:
            # The message of an error may quote a text, so only its place is logged.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            logging.getLogger("plait").error("%s in %s, line %s", type(error).__name__, frame.filename, frame.lineno)
            await Refusal(500, "the server failed on this request").response()(scope, receive, counting)

    async def _admitted(self, scope: Scope, receive: Receive) -> bytes:
        """The request's body."""
        headers, path = Headers(scope=scope), scope["path"]
        host = headers.get("host", "").lower()
        if not self._is_our_name(host):
            raise Refusal(421, "this server does not answer to that host name; give it with --allow-host")
        is_from_elsewhere = headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and path != "/"
        if is_from_elsewhere or headers.get("origin", f"//{host}").lower().partition("//")[2] != host:
            raise Refusal(403, "pages of other sites may not call this server")
        is_allowed = path.endswith("/health") or self._has_token(_tokens_in(headers, scope["query_string"]))
        if is_allowed or path.endswith(_RASA):
            body = await _read_body(headers, receive)
            if is_allowed or self._has_token(_tokens_in_body(body)):
                return body
        raise Refusal(401, "the token is missing or wrong; send it as Authorization: Bearer TOKEN")

    def _is_our_name(self, host: str) -> bool:
        """A page can point its own name at this server, and so pass for the same origin. An address it cannot."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self.hosts or bool(ipaddress.ip_address(name))
        except ValueError:
            return False

    def _has_token(self, offered: list[str]) -> bool:
        if self.token is None:
            return True
        return any(hmac.compare_digest(token.encode(errors="replace"), self.token.encode()) for token in offered)


def _tokens_in(headers: Headers, query: bytes) -> list[str]:
    """A bearer token, the password of a browser or of Label Studio, or Rasa's parameter."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    tokens = parse_qs(query.decode("latin-1")).get("token", []) if query else []
    if scheme.lower() == "bearer":
        tokens.append(credentials)
    elif scheme.lower() == "basic":
        with suppress(ValueError):
            tokens.append(base64.b64decode(credentials).decode().partition(":")[2])
    return tokens


def _tokens_in_body(body: bytes) -> list[str]:
    try:
        return [str(json.loads(body)["token"])]
    except (ValueError, LookupError, TypeError, RecursionError):
        return []


async def _read_body(headers: Headers, receive: Receive) -> bytes:
    body, has_more = bytearray(), True
    while max(len(body), int(headers.get("content-length", 0))) <= MOST_BYTES:
        if not has_more:
            return bytes(body)
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ConnectionResetError
        body += message.get("body", b"")
        has_more = message.get("more_body", False)
    raise Refusal(413, f"the body is too large: the limit is {MOST_BYTES:,} bytes")
