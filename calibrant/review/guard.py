"""Who may talk to the review server, and what a browser may do with its answers."""

import re
import secrets
from dataclasses import dataclass, field

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from starlette.middleware.base import RequestResponseEndpoint

from calibrant.errors import InputError, describe
from calibrant.progress import log

API, LOG_IN = "/api/", "/api/log-in"
REQUEST_BYTES = 1_000_000
_LOOPBACK = re.compile(
    r"(?:127\.0\.0\.1|localhost|\[::1\])(?::\d+)?"
)  # A tunnel may move the port.
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


@dataclass
class Guard:
    """The secret travels in a header, as a cookie would go to every port of this machine."""

    secret: str = field(repr=False)
    # For a link, which a browser's history keeps. It buys the secret once.
    ticket: str = field(default_factory=lambda: secrets.token_urlsafe(24), repr=False)

    def log_in(self, given: str) -> str | None:
        if _same(given, self.ticket):
            self.ticket = secrets.token_urlsafe(24)
            return self.secret
        return self.secret if _same(given, self.secret) else None

    async def __call__(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        try:
            response = self._refusal(request) or await call_next(request)
        except InputError as error:
            response = refusal(409, str(error))
        except Exception as error:
            log.error("calibrant: %s", describe(error))
            response = refusal(500, "The server failed. Its terminal says why.")
        response.headers.update(_HEADERS)
        return response

    def _refusal(self, request: Request) -> Response | None:
        host, path = request.headers.get("host", ""), request.scope["path"]
        own = f"http://{host}"
        if not _LOOPBACK.fullmatch(host) or request.headers.get("origin", own) != own:
            return refusal(403, "Only this server's own page may ask, at 127.0.0.1 or localhost.")
        size = request.headers.get("content-length", "0")
        if "transfer-encoding" in request.headers or int(size) > REQUEST_BYTES:
            return refusal(
                413, f"A request must state its size, of {REQUEST_BYTES:,} bytes at most."
            )
        given = request.headers.get("authorization", "").removeprefix("Bearer ")
        if path.startswith(API) and path != LOG_IN and not _same(given, self.secret):
            return refusal(401, "Log in first.")
        return None


def refusal(status: int, why: str) -> Response:
    return JSONResponse({"detail": why}, status)


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())
