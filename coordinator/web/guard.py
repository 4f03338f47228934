"""Decides who may read a run and who may steer it, before any route is looked up."""

import secrets
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from coordinator.web.site import Site
from wire.address import is_loopback

_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Guard:
    """There are no cookies, so a browser never sends the token on another page's behalf."""

    def __init__(self, app: ASGIApp, site: Site) -> None:
        self._app, self._site = app, site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self._app
        if scope["type"] == "http":
            request = HTTPConnection(scope)
            if why := self._why_foreign(request):
                app = JSONResponse({"detail": why}, 403)
            elif self._needs_token(request) and not self._has_token(request):
                why = "this needs the token: open the address that was printed, or send it as a Bearer token"
                app = JSONResponse({"detail": why}, 401, {"WWW-Authenticate": "Bearer"})
        await app(scope, receive, send_guarded)

    def _why_foreign(self, request: HTTPConnection) -> str:
        headers = request.headers
        host = headers.get("host", "")
        # Any site can point its own name at loopback. Elsewhere the token keeps such a page out.
        if self._site.is_local and not _names_loopback(host):
            return "this dashboard answers only to localhost or a loopback address"
        origin = headers.get("origin")
        follows_a_link = request.scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"
        is_ours = follows_a_link or headers.get("sec-fetch-site") in (None, "same-origin", "none")
        if not is_ours or origin not in (None, f"http://{host}", f"https://{host}"):
            return "another site's page may not use this dashboard"
        return ""

    def _needs_token(self, request: HTTPConnection) -> bool:
        return not self._site.is_local or request.scope["method"] not in ("GET", "HEAD")

    def _has_token(self, request: HTTPConnection) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":  # a browser can open the page only by its address
            given = request.query_params.get("token", "") if request.scope["path"] == "/" else ""
        return secrets.compare_digest(given.encode(errors="replace"), self._site.token.encode())


def _names_loopback(host: str) -> bool:
    try:
        return "@" not in host and is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False
