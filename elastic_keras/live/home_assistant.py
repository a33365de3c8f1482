"""The state as MQTT messages, with those by which Home Assistant discovers its entities."""

import hashlib
import json
import re
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from elastic_keras import __version__
from elastic_keras.errors import ElasticError
from elastic_keras.live.addresses import Address
from elastic_keras.live.mqtt import OFFLINE, ONLINE, Broker
from elastic_keras.live.steady import Verdict
from elastic_keras.tasks.forms import Reading

_PRODUCT = "elastic_keras"
_NO_VALUE = "None"  # which Home Assistant shows as unknown
_LONGEST_STATE = 255
_TOPIC = re.compile(r"[\w.-]+(/[\w.-]+)*")


class _Origin(Struct):
    name: str
    sw_version: str


class _Device(Struct):
    identifiers: list[str]
    name: str
    model: str
    sw_version: str


class _Entity(Struct, omit_defaults=True):
    """A discovery message. Home Assistant's defaults for the payloads are online, offline, ON and OFF."""

    name: str
    unique_id: str
    state_topic: str
    availability_topic: str
    device: _Device
    origin: _Origin
    device_class: str | None = None
    state_class: str | None = None


def identifier(name: str) -> str:
    """In the characters that Home Assistant allows in a topic. Different names stay different."""
    plain = re.sub(r"[^a-zA-Z0-9_-]+", "_", name)[:40]
    return name if plain == name else f"{plain}_{hashlib.sha256(ascii(name).encode()).hexdigest()[:6]}"


@dataclass(frozen=True)
class Topics:
    """Of the device called `name`. Its messages lie under `base`, and Home Assistant's under `discovery`."""

    name: str
    base: str
    discovery: str

    @classmethod
    def of(cls, address: Address, name: str, discovery: str) -> "Topics":
        base = address.rest.strip("/") or f"{_PRODUCT}/{identifier(name)}"
        for flag, topic in (("The path in --mqtt", base), ("--discovery_prefix", discovery)):
            if not _TOPIC.fullmatch(topic):
                raise ElasticError(f"{flag} must be a topic of plain words, such as home/door.")
        return cls(name, base, discovery)

    @property
    def availability(self) -> str:
        return f"{self.base}/availability"

    @property
    def birth(self) -> str:
        """Where Home Assistant says that it has started."""
        return f"{self.discovery}/status"


class Announcer:
    """One device, with a sensor for the state and an entity for each of the task's readings."""

    def __init__(self, broker: Broker, topics: Topics) -> None:
        self._broker = broker
        self._topics = topics
        self._shown: Verdict | None = None
        self._announced: dict[str, str] = {}
        """Each entity's topic of discovery, and that of its state."""

    def show(self, verdict: Verdict) -> None:
        if verdict is self._shown:
            return
        self._shown = verdict
        former = self._announced
        self._announced = {}
        self._show("state", Reading("State", verdict.state), is_known=True)
        for reading in verdict.readings:
            self._show(f"readings/{identifier(reading.name)}", reading, not verdict.is_unknown)
        for gone in former.keys() - self._announced.keys():  # with an earlier model
            self._broker.publish(gone, "")
            if former[gone] not in self._announced.values():
                self._broker.publish(former[gone], "")
        self._broker.publish(self._topics.availability, ONLINE)

    def show_loss(self) -> None:
        self._shown = None
        self._broker.publish(self._topics.availability, OFFLINE)

    def _show(self, path: str, reading: Reading, is_known: bool) -> None:
        topics = self._topics
        device = f"{_PRODUCT}_{identifier(topics.name)}"
        is_binary = isinstance(reading.value, bool)
        entity = _Entity(
            name=reading.name,
            unique_id=f"{device}_{path.replace('/', '_')}",
            state_topic=f"{topics.base}/{path}",
            availability_topic=topics.availability,
            device=_Device([device], topics.name, _PRODUCT, __version__),
            origin=_Origin(_PRODUCT, __version__),
            device_class="problem" if reading.is_problem else None,
            state_class=None if is_binary or isinstance(reading.value, str) else "measurement",
        )
        config = f"{topics.discovery}/{'binary_sensor' if is_binary else 'sensor'}/{entity.unique_id}/config"
        self._announced[config] = entity.state_topic
        self._broker.publish(config, json.dumps(msgspec.to_builtins(entity)))
        self._broker.publish(entity.state_topic, _payload(reading) if is_known else _NO_VALUE)


def _payload(reading: Reading) -> str:
    if isinstance(reading.value, bool):
        return "ON" if reading.value else "OFF"
    return str(reading.value)[:_LONGEST_STATE]
