"""Turns away requests before the engine sees them. Its own key guards only some of its routes."""

from __future__ import annotations

import hmac
import json
import sys
from collections.abc import Mapping
from dataclasses import replace
from http import HTTPStatus
from typing import Any

from .policy import ExposedError, Policy, digest, is_loopback

_HEALTH_CHECKS = {("GET", "/health"), ("HEAD", "/health")}


def watch(config_class: Any, policy: Policy) -> None:
    load = config_class.load

    def load_behind_gate(config: Any) -> None:
        # A server can also take its address from a file or a variable that its parser never sees.
        if config.host is not None and not config.uds:
            try:
                policy.check_address(config.host, bool(policy.grant.key_digests))
            except ExposedError as error:
                sys.exit(f"error: {error}")
            policy.remember(replace(policy.grant, host=config.host or "0.0.0.0", port=config.port))
        load(config)
        config.loaded_app = Gate(config.loaded_app, policy)

    config_class.load = load_behind_gate


class Gate:
    """ASGI middleware, outside all of the engine's."""

    def __init__(self, app: Any, policy: Policy) -> None:
        self._app, self._grant, self._is_open = app, policy.grant, policy.is_open
        self._key_variable = policy.variable("API_KEY")

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        refusal = None if scope["type"] == "lifespan" else self._refusal(scope)
        if refusal is None:
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await _refuse(send, *refusal)

    def _refusal(self, scope: dict[str, Any]) -> tuple[HTTPStatus, str] | None:
        headers = {
            name.decode("latin-1"): value.decode("utf-8", "replace") for name, value in scope["headers"]
        }
        is_allowed_page = "origin" in headers and bool({headers["origin"], "*"} & {*self._grant.origins})
        if _from_another_site(headers) and not is_allowed_page:
            return HTTPStatus.FORBIDDEN, "A web page may call this server only if --allowed-origins names it."
        if not self._grant.key_digests:
            if self._is_open or self._grant.has_unix_socket or _asks_for_loopback(headers):
                return None
            return (
                HTTPStatus.FORBIDDEN,
                f"Without {self._key_variable}, this server answers only as localhost.",
            )
        # A browser asks for leave before it sends a key.
        is_preflight = scope.get("method") == "OPTIONS" and "access-control-request-method" in headers
        is_health_check = (scope.get("method"), scope["path"]) in _HEALTH_CHECKS
        if is_health_check or (is_preflight and is_allowed_page) or self._has_key(headers):
            return None
        return HTTPStatus.UNAUTHORIZED, "Send the server's key as `Authorization: Bearer KEY`."

    def _has_key(self, headers: Mapping[str, str]) -> bool:
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        offered = [digest(bearer if scheme.lower() == "bearer" else ""), digest(headers.get("x-api-key", ""))]
        return any(hmac.compare_digest(each, key) for each in offered for key in self._grant.key_digests)


def _from_another_site(headers: Mapping[str, str]) -> bool:
    """CORS only hides the answer: a form's POST, an image's GET and a WebSocket still arrive."""
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")


def _asks_for_loopback(headers: Mapping[str, str]) -> bool:
    """A page whose name is rebound to this machine counts as the server's own, but still sends that name."""
    host = headers.get("host", "localhost")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return is_loopback(name)


async def _refuse(send: Any, status: HTTPStatus, message: str) -> None:
    body = json.dumps({"error": {"message": message, "type": status.phrase, "code": status.value}}).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    if status == HTTPStatus.UNAUTHORIZED:
        headers.append((b"www-authenticate", b"Bearer"))
    await send({"type": "http.response.start", "status": status.value, "headers": headers})
    await send({"type": "http.response.body", "body": body})
