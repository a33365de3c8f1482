"""The address of a stream or a broker. Its password goes to that server, and is never shown."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from elastic_keras.errors import ElasticError

_ADDRESS = re.compile(
    r"(?P<scheme>[a-z]+)://"
    r"((?P<user>[^:/?]*?)(:(?P<password>.*))?@)?"
    r"(?P<host>([\w-]{1,63}\.)*[\w-]{1,63}\.?|\[[\da-f:.]+\])(:(?P<port>\d{1,5}))?"
    r"(?P<rest>[/?][^@]*)?",
    re.IGNORECASE | re.ASCII,
)
# What was taken for a password may as well be a port or a host, with a path that holds an @.
_AMBIGUOUS_PASSWORD = re.compile(r"^\d+[/?]|@.*[/?]")
_MOST_CHARACTERS = 2000


def is_address(text: str) -> bool:
    return "://" in text


@dataclass(frozen=True)
class Address:
    """`rest` is the path and the query. Many cameras take a password or a key there, so it is not shown."""

    scheme: str
    host: str
    port: int | None
    user: str = field(repr=False)
    password: str = field(repr=False)
    rest: str = field(repr=False)

    @classmethod
    def parse(cls, text: str, flag: str, schemes: Collection[str], password_variable: str) -> "Address":
        """A user without a password gets the one in that variable of the environment."""
        found = _ADDRESS.fullmatch(text.strip()) if len(text) <= _MOST_CHARACTERS else None
        first, *_ = schemes
        if (
            not found
            or int(found["port"] or 0) > 65535
            or _AMBIGUOUS_PASSWORD.search(found["password"] or "")
        ):
            raise ElasticError(
                f"{flag} is not a valid address. Write it as {first}://[USER[:PASSWORD]@]HOST[:PORT][/PATH], "
                "with %40 for any other @."
            )
        scheme = found["scheme"].lower()
        if scheme not in schemes:
            raise ElasticError(f"An address for {flag} must start with {':// or '.join(schemes)}://.")
        user = unquote(found["user"] or "")
        password = unquote(found["password"] or "")
        if user and not password:
            password = os.environ.get(password_variable, "")
        port = int(found["port"]) if found["port"] else None
        return cls(scheme, found["host"], port, user, password, found["rest"] or "")

    def __str__(self) -> str:
        return f"{self.scheme}://{self._server}"

    def with_secrets(self) -> str:
        """Only for the library that connects."""
        login = f"{quote(self.user, safe='')}:{quote(self.password, safe='')}@"
        return f"{self.scheme}://{login if self.user or self.password else ''}{self._server}{self.rest}"

    @property
    def _server(self) -> str:
        return f"{self.host}:{self.port}" if self.port else self.host
