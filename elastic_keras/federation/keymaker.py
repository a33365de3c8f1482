"""`keymaker.py` prints new keys as JSON, for the hosts and boards that it reads there.

Like `relay.py`, this is a script for Flower's environment, which has the library for it.
"""

import datetime
import ipaddress
import json
import sys
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

# A board without a clock of its own may believe in any earlier date.
_FIRST_DAY = datetime.datetime(1970, 1, 2)
_LIFE = datetime.timedelta(days=3650)


def _private(key: ec.EllipticCurvePrivateKey, form: Any) -> str:
    return key.private_bytes(Encoding.PEM, form, serialization.NoEncryption()).decode()


def _address(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def _certificate(key: ec.EllipticCurvePrivateKey, hosts: list[str]) -> str:
    """It signs itself, and each board is told to trust it alone."""
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "elastic-keras federation")])
    last_day = datetime.datetime.now() + _LIFE
    draft = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), _FIRST_DAY, last_day
    )
    draft = draft.add_extension(x509.SubjectAlternativeName(map(_address, hosts)), critical=False)
    return draft.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM).decode()


def make(hosts: list[str], boards: list[str], with_server: bool) -> dict[str, Any]:
    server, *keys = (ec.generate_private_key(ec.SECP384R1()) for _ in range(1 + len(boards)))
    pairs = {
        name: [
            _private(key, PrivateFormat.OpenSSH),
            key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode(),
        ]
        for name, key in zip(boards, keys, strict=True)
    }
    own = [_private(server, PrivateFormat.PKCS8), _certificate(server, hosts)] if with_server else None
    return {"server": own, "boards": pairs}


if __name__ == "__main__":
    json.dump(make(**json.load(sys.stdin)), sys.stdout)
