"""Keep some retained MQTT messages true on a broker that may come and go. Nothing here waits for it."""

import ssl
import sys
import threading
from collections import deque
from contextlib import suppress
from typing import Any

from elastic_keras.common.console import tell
from elastic_keras.data.video import INSTALL
from elastic_keras.errors import ElasticError, brief
from elastic_keras.live.addresses import Address

PASSWORD_VARIABLE = "ELASTIC_KERAS_MQTT_PASSWORD"
ONLINE = "online"
OFFLINE = "offline"
RETRY_SECONDS = (1, 5)
_PORTS = {"mqtt": 1883, "mqtts": 8883}
_KEEPALIVE_SECONDS = 20  # which also bounds the messages that can pile up for a broker that hangs
_CLOSING_SECONDS = 2.0
_MOST_EARLY = 1000


def broker_address(text: str) -> Address:
    return Address.parse(text, "--mqtt", _PORTS, PASSWORD_VARIABLE)


class Broker:
    """All messages are sent again after each connection, and whenever `birth_topic` says 'online'.

    `will_topic` says 'offline' after this program's end, however that comes.
    """

    def __init__(self, address: Address, will_topic: str, birth_topic: str) -> None:
        try:
            from paho.mqtt import client, enums
        except ImportError as error:
            raise ElasticError(f"--mqtt needs paho-mqtt. {INSTALL}") from error
        self._address = address
        self._will_topic = will_topic
        self._birth_topic = birth_topic
        self._messages: dict[str, str] = {}
        self._early: deque[tuple[str, str]] = deque(maxlen=_MOST_EARLY)
        self._lock = threading.Lock()
        self._is_connected = False
        self._is_lost = False
        self._is_closing = False
        self._was_tried = threading.Event()

        self._client = client.Client(enums.CallbackAPIVersion.VERSION2)
        if address.user:
            self._client.username_pw_set(address.user, address.password or None)
        if address.scheme == "mqtts":
            self._client.tls_set_context(ssl.create_default_context())
        self._client.will_set(will_topic, OFFLINE, retain=True)
        self._client.reconnect_delay_set(*RETRY_SECONDS)
        self._client.on_connect = self._on_connect
        self._client.on_connect_fail = self._on_connect_fail
        self._client.on_disconnect = self._on_disconnect
        self._client.on_message = self._on_birth

    def __enter__(self) -> "Broker":
        port = self._address.port or _PORTS[self._address.scheme]
        self._client.connect_async(self._address.host.strip("[]"), port, _KEEPALIVE_SECONDS)
        self._client.loop_start()
        return self

    def __exit__(self, *_: object) -> None:
        """paho's thread ends by itself. Waiting for that could take as long as a broker hangs."""
        if not self._was_tried.wait(_CLOSING_SECONDS):
            tell(f"warning: The broker {self._address} has not answered. Check its address.")
        self._is_closing = True
        if self._is_connected:
            # Once the broker confirms the last message, it has them all.
            farewell = self._client.publish(self._will_topic, OFFLINE, qos=1, retain=True)
            with suppress(RuntimeError):  # the connection has just ended
                farewell.wait_for_publish(_CLOSING_SECONDS)
        self._client.disconnect()

    def publish(self, topic: str, text: str) -> None:
        """Only a change is sent. While the broker is away, only each topic's last text is kept."""
        with self._lock:
            if self._messages.get(topic) == text:
                return
            self._messages[topic] = text
            if self._is_connected:
                self._send(topic, text)
            elif not self._was_tried.is_set():
                self._early.append((topic, text))

    def _send(self, topic: str, text: str) -> None:
        self._client.publish(topic, text.encode(errors="replace"), retain=True)

    def _on_connect(self, client: Any, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            self._lose(f"it refuses us ({reason}), so check the user and the password")
            return
        if self._is_lost:
            tell(f"Connected to the broker {self._address}.")
        client.subscribe(self._birth_topic)
        with self._lock:
            early = [] if self._is_lost else self._early
            sent = dict(early)
            rest = [message for message in self._messages.items() if message[0] not in sent]
            for topic, text in [*rest, *early]:
                self._send(topic, text)
            self._is_connected = True
            self._is_lost = False
            self._was_tried.set()

    def _on_birth(self, _client: Any, _data: Any, message: Any) -> None:
        if message.payload == ONLINE.encode() and not self._is_closing:
            with self._lock:
                for topic, text in self._messages.items():
                    self._send(topic, text)

    def _on_connect_fail(self, *_: Any) -> None:
        error: Any = sys.exc_info()[1]  # paho calls this while it handles the error, and does not pass it on
        if isinstance(error, ssl.SSLCertVerificationError):
            self._lose(f"its certificate is not trusted ({error.verify_message}), so see SSL_CERT_FILE")
        else:
            self._lose(getattr(error, "strerror", None) or brief(error))

    def _on_disconnect(self, *_: Any) -> None:
        self._lose("the connection has ended")

    def _lose(self, cause: str) -> None:
        if not self._is_lost and not self._is_closing:
            tell(f"warning: Cannot reach the broker {self._address}: {cause}. Trying again until it works.")
        self._is_connected = False
        self._is_lost = True
        self._was_tried.set()
