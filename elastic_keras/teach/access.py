"""Where the server listens, and whose requests it takes."""

import hmac
import ipaddress
import secrets
import socket
from dataclasses import dataclass
from urllib.parse import urlsplit

import psutil
from flask import Request, redirect
from werkzeug import Response
from werkzeug.exceptions import Forbidden, Unauthorized

from elastic_keras.errors import ElasticError

_READING = ("GET", "HEAD")


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError, TypeError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise ElasticError(
            f"Cannot listen on port {port} of '{host}': {cause}. Choose another --port or --host."
        ) from None


@dataclass(frozen=True)
class Access:
    """For a server that was given `host`, and listens on that `address`. Only loopback needs no `token`."""

    host: str
    address: str
    port: int
    token: str | None

    @classmethod
    def of(cls, host: str, address: str, port: int) -> "Access":
        is_private = ipaddress.ip_address(address).is_loopback
        return cls(host, address, port, None if is_private else secrets.token_urlsafe(18))

    def links(self) -> list[str]:
        """By which the page may be opened."""
        hosts = [self.host]
        if ipaddress.ip_address(self.address).is_unspecified:
            family = socket.AF_INET6 if ":" in self.address else socket.AF_INET
            cards = (each for card in psutil.net_if_addrs().values() for each in card)
            hosts = [each.address for each in cards if each.family == family and "%" not in each.address]
        query = f"?token={self.token}" if self.token else ""
        return [f"http://{f'[{host}]' if ':' in host else host}:{self.port}/{query}" for host in hosts]

    def check(self, request: Request) -> Response | None:
        """Raises for a request that may not pass. One that brings the token is sent on, with a cookie."""
        if not self._is_our_name(urlsplit(f"//{request.host}").hostname or ""):
            raise Forbidden("This server does not go by that name. Use the address that teach printed.")
        if _is_from_another_site(request):
            raise Forbidden("Pages of other sites may not use this server.")
        if self.token is None:
            return None
        cookie = f"teach-{self.port}"  # cookies are shared among a host's ports
        if request.path == "/" and self._is_token(request.args.get("token")):
            response = redirect("/")
            response.set_cookie(cookie, self.token, httponly=True, samesite="Lax")
            return response
        bearer = request.authorization.token if request.authorization else None
        if not self._is_token(bearer or request.cookies.get(cookie)):
            raise Unauthorized("Open the whole address that teach printed, with its token.")
        return None

    def _is_token(self, given: str | None) -> bool:
        return hmac.compare_digest(ascii(given), ascii(self.token))

    def _is_our_name(self, name: str) -> bool:
        """Another site can point a name of its own at this machine, and is then our origin."""
        try:
            return ipaddress.ip_address(name).is_loopback or self.token is not None
        except ValueError:
            machine = socket.gethostname().lower()
            own = [machine, *(f"{machine}.{end}" for end in ("local", "lan", "home.arpa"))]
            return name in ("localhost", self.host.lower()) or (name in own and self.token is not None)


def _is_from_another_site(request: Request) -> bool:
    """A link to the page is allowed. Another port of this machine is another site."""
    origin = request.headers.get("Origin")
    if origin is not None and origin.partition("://")[2] != request.host:
        return True
    is_link = request.method in _READING and request.path == "/"
    return not is_link and request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
