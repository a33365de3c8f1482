"""Who gets into a real Flower server on loopback, and what one who does not is told."""

import base64
import datetime
import http.client
import os
import ssl
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from elastic_keras.errors import ElasticError
from elastic_keras.federation import running
from elastic_keras.federation.access import Access, Address, clock_trouble, make_keys
from elastic_keras.federation.flower import Flower, Relay

_WITH_SLOW_CLOCK = (
    "import runpy, sys, time; real = time.time; time.time = lambda: real() - 90;"
    "sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
)


class SlowFlower(Flower):
    def command(self, script):
        return [self.python, "-P", "-c", _WITH_SLOW_CLOCK, super().command(script)[-1]]


@pytest.fixture(scope="module")
def door(tmp_path_factory):
    """A server with keys, whose clock is 90 seconds slow."""
    folder = tmp_path_factory.mktemp("door")
    flower = Flower.find(os.environ.get("ELASTIC_KERAS_TEST_FLOWER", sys.executable))
    server_keys, board_keys = make_keys(flower, folder / "keys", ["localhost"], ["gate"])
    flags, keys = Access(Address("127.0.0.1", 0), server_keys).for_server()
    with Address("127.0.0.1", 0).listen() as listener:
        address = Address(*listener.getsockname())
        relay = Relay(
            SlowFlower(flower.python), folder, ["link", *flags], {"socket": listener.fileno(), "keys": keys}
        )
    with relay:
        assert relay.event(200).nodes == {}
        yield SimpleNamespace(flower=flower, access=Access(address, board_keys))


def status_of_headers_alone(access, headers):
    """No body follows them, so a server that wants to read it never answers."""
    context = ssl.create_default_context(cafile=access.keys / "server.crt")
    with closing(
        http.client.HTTPSConnection("127.0.0.1", access.address.port, timeout=30, context=context)
    ) as link:
        link.putrequest("POST", "/v1/fleet/push-object")
        for name, value in {"content-type": "application/protobuf", **headers}.items():
            link.putheader(name, value)
        link.endheaders()
        return link.getresponse().status


@pytest.mark.slow
@pytest.mark.parametrize("length", [{"content-length": "100"}, {"transfer-encoding": "chunked"}])
def test_an_unknown_callers_body_is_not_read(length, door):
    assert status_of_headers_alone(door.access, length) == 401


@pytest.mark.slow
def test_a_known_key_must_have_signed_and_its_body_is_bounded_too(door):
    pytest.importorskip("flwr")
    from cryptography.hazmat.primitives.serialization import load_ssh_private_key
    from flwr.supercore import constant
    from flwr.supercore.primitives.asymmetric import public_key_to_bytes, sign_message

    key = load_ssh_private_key(door.access.board_key.read_bytes(), None)
    stamp = (datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(seconds=90)).isoformat()

    def status(signed, length):
        headers = {
            constant.FLEET_HTTP_PUBLIC_KEY_HEADER: base64.b64encode(public_key_to_bytes(key.public_key())),
            constant.FLEET_HTTP_SIGNATURE_HEADER: base64.b64encode(sign_message(key, signed.encode())),
            "flwr-timestamp": stamp,
        }
        return status_of_headers_alone(door.access, {**headers, **length})

    assert status("something else", {"content-length": "100"}) == 401
    assert status(stamp, {"content-length": str(10**9)}) == 413
    assert status(stamp, {"transfer-encoding": "chunked"}) == 411


@pytest.mark.slow
def test_a_board_whose_clock_is_ahead_is_told_so(door):
    link = running.Link(door.flower, door.access, patience=1)
    with pytest.raises(ElasticError, match=r"clock is 9\ds ahead of the server's") as caught:
        running._attend(SimpleNamespace(outcome=None), link, Path().absolute())
    assert ".pub" not in str(caught.value)


@pytest.mark.parametrize(
    ("lead", "word"), [(5.1, "ahead"), (-305, "behind"), (-1.7e9, "behind"), (2, None), (-200, None)]
)
def test_the_clock_is_named_only_beyond_flowers_limits(lead, word):
    found = clock_trouble(lead)
    assert found is None if word is None else f" {word} " in found
