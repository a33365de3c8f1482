"""Addresses and keys: who may talk to whom."""

import http.client
import ipaddress
import json
import re
import socket
import ssl
import subprocess
import time
from contextlib import closing
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path
from urllib.parse import urlsplit

from elastic_keras.common.units import format_duration
from elastic_keras.errors import ElasticError, brief, warn
from elastic_keras.federation.flower import Flower

DEFAULT_PORT = 9092
NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,62}", re.ASCII)
_CERTIFICATE = "server.crt"
_SERVER_KEY = "server.key"
_SERVER = "server"
_BOARDS = "boards"
# Flower refuses a board that is 5 s ahead or 305 s behind. A server's stated time lags by up to 2 s.
_MOST_AHEAD = 5
_MOST_BEHIND = 303
_OUT_OF_DATE = (9, 10)  # OpenSSL's codes for a certificate that is not valid yet, or no longer
_MAKE_KEYS = "Make them with 'elastic-keras federate keys'"


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        try:
            parts = urlsplit("//" + text.strip().split("://")[-1])
            if parts.hostname and parts.hostname.encode("idna") and parts.path in ("", "/"):
                return cls(parts.hostname, DEFAULT_PORT if parts.port is None else parts.port)
        except ValueError:
            pass
        raise ElasticError(
            f"'{text}' is no address. Give HOST or HOST:PORT, such as hub.local:{DEFAULT_PORT}."
        )

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def listen(self) -> socket.socket:
        try:
            family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
            return socket.create_server((self.host, self.port), family=family)
        except OSError as error:
            raise ElasticError(
                f"Cannot listen on {self}: {brief(error)}. Choose another --address."
            ) from error


def check_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise ElasticError(
            f"'{name}' cannot name a board. Use up to 63 plain letters, digits, dots, dashes and underscores."
        )
    return name


@dataclass(frozen=True)
class Access:
    """`keys` is the server's folder of them, or one board's. Without it, nothing is encrypted or checked."""

    address: Address
    keys: Path | None

    @classmethod
    def of(cls, address: str, keys: str | None, insecure: bool) -> "Access":
        access = cls(Address.parse(address), Path(keys).expanduser().absolute() if keys else None)
        if keys and insecure:
            raise ElasticError("Give --keys or --insecure, and not both.")
        if not (keys or access.address.is_loopback):
            if not insecure:
                raise ElasticError(
                    f"{access.address} is not on this machine alone, so keys are needed. {_MAKE_KEYS} and "
                    "give --keys; or on a network that you trust, give --insecure."
                )
            warn("With --insecure, anyone on the network can read the messages, or pose as either side.")
        return access

    def _files(self, whose: str, *patterns: str) -> list[Path]:
        assert self.keys
        found = [sorted(self.keys.glob(pattern)) for pattern in patterns]
        if any(len(files) != 1 for files in found):
            raise ElasticError(
                f"{self.keys} does not hold {whose} keys. {_MAKE_KEYS}, and give this machine's folder: "
                f"keys/{_SERVER}, or keys/{_BOARDS}/NAME."
            )
        return [files[0] for files in found]

    def for_server(self) -> tuple[list[object], dict[str, str]]:
        """The SuperLink's flags, and each board's public key."""
        if not self.keys:
            return ["--insecure"], {}
        certificate, key = self._files("the server's", _CERTIFICATE, _SERVER_KEY)
        try:
            ssl.create_default_context(ssl.Purpose.CLIENT_AUTH).load_cert_chain(certificate, key)
        except ssl.SSLError as error:
            raise ElasticError(f"The keys in {self.keys} are damaged. {_MAKE_KEYS} again.") from error
        flags = ["--ssl-certfile", certificate, "--ssl-ca-certfile", certificate, "--ssl-keyfile", key]
        boards = {
            file.stem: file.read_text() for file in self.keys.glob("*.pub") if NAME.fullmatch(file.stem)
        }
        return [*flags, "--enable-supernode-auth"], boards

    @property
    def board_key(self) -> Path | None:
        return self._files("one board's", _CERTIFICATE, "[!.]*.id")[1] if self.keys else None

    def for_board(self) -> list[object]:
        """The SuperNode's flags."""
        flags: list[object] = ["--superlink", self.address]
        if not self.keys:
            return [*flags, "--insecure"]
        certificate = self.keys / _CERTIFICATE
        return [*flags, "--root-certificates", certificate, "--auth-supernode-private-key", self.board_key]

    def clock_lead(self) -> float | None:
        """The seconds by which this machine's clock is ahead of the server's. None if no server answers.

        A wrong certificate is named here, because Flower would take it for an absent server.
        """
        try:
            with closing(self._connection()) as connection:
                connection.request("HEAD", "/")
                date = connection.getresponse().getheader("Date", "")
            return time.time() - parsedate_to_datetime(date).timestamp()
        except ssl.SSLCertVerificationError as error:
            if error.verify_code in _OUT_OF_DATE:
                raise ElasticError(
                    f"By this board's clock, which says {time.ctime()}, the server's certificate is out of "
                    f"date. Set the clock. If it is right, the keys are too old. {_MAKE_KEYS} again."
                ) from error
            raise self._other_server(error) from error
        except (ssl.SSLEOFError, ssl.SSLZeroReturnError):  # it is just going away
            return None
        except ssl.SSLError as error:
            raise self._other_server(error) from error
        except (http.client.HTTPException, ConnectionResetError, ValueError):
            return 0.0  # something listens, but tells no time: perhaps a server that wants keys
        except OSError:
            return None

    def _connection(self) -> http.client.HTTPConnection:
        if not self.keys:
            return http.client.HTTPConnection(self.address.host, self.address.port, timeout=10)
        context = ssl.create_default_context(cafile=self.keys / _CERTIFICATE)
        return http.client.HTTPSConnection(self.address.host, self.address.port, timeout=10, context=context)

    def _other_server(self, error: ssl.SSLError) -> ElasticError:
        return ElasticError(
            f"{self.address} is not the server that {self.keys} was made for: {brief(error)}. Give the "
            "server its --keys, and name it as --host did when they were made."
        )


def clock_trouble(lead: float) -> str | None:
    """What to tell a user whose board is refused while its clock is `lead` seconds ahead, if that is why."""
    if -_MOST_BEHIND < lead < _MOST_AHEAD:
        return None
    side = "ahead of" if lead > 0 else "behind"
    return (
        f"this board's clock is {format_duration(abs(lead))} {side} the server's, and Flower allows 5 "
        "seconds ahead or 5 minutes behind. Set both clocks, such as with 'sudo timedatectl set-ntp true'"
    )


def make_keys(flower: Flower, folder: Path, hosts: list[str], boards: list[str]) -> list[Path]:
    """Returns the folders to hand out. Keys that are there already stay, so boards can be added."""
    server = folder / _SERVER
    places = {name: folder / _BOARDS / check_name(name) for name in boards}
    is_new = not (server / _CERTIFICATE).exists()
    if is_new and not hosts:
        raise ElasticError("Give --host, the name or address by which the boards will reach the server.")
    if hosts and not is_new:
        raise ElasticError(
            f"{server} has a certificate. Leave out --host to add boards, or use another --out."
        )
    if taken := [name for name, place in places.items() if place.exists()]:
        raise ElasticError(f"{places[taken[0]]} exists already. Remove it, or choose another name.")
    names = [host if host.count(":") > 1 and "[" not in host else Address.parse(host).host for host in hosts]
    if odd := [name for name in names if name in ("0.0.0.0", "::") or re.search(r"[,;\s]", name)]:
        raise ElasticError(
            f"No board can reach a server as '{odd[0]}'. Give --host once for each of its names or addresses."
        )
    wanted = {"hosts": [*names, "localhost", "127.0.0.1"], "boards": list(places), "with_server": is_new}
    done = subprocess.run(
        flower.command("keymaker.py"), input=json.dumps(wanted), capture_output=True, text=True
    )
    if done.returncode:
        raise ElasticError(f"Could not make the keys: {done.stderr.splitlines()[-1]}. Check --host.")
    made = json.loads(done.stdout)
    if is_new:
        for name, text in zip((_SERVER_KEY, _CERTIFICATE), made["server"], strict=True):
            _write_secret(server / name, text)
    for name, (private, public) in made["boards"].items():
        _write_secret(server / f"{name}.pub", public)
        _write_secret(places[name] / f"{name}.id", private)
        _write_secret(places[name] / _CERTIFICATE, (server / _CERTIFICATE).read_text())
    return [server, *places.values()]


def _write_secret(path: Path, text: str) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    path.touch(0o600)
    path.write_text(text)
