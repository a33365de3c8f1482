"""Against a real mosquitto on loopback."""

import getpass
import json
import re
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from clips import Camera, free_port, until, write_video
from conftest import unavailable
from paho.mqtt.client import CallbackAPIVersion, Client
from watched import watch, watching, write_certificate, write_export

from elastic_keras import cli
from elastic_keras.live import mqtt
from elastic_keras.live.home_assistant import Announcer, Topics, identifier
from elastic_keras.live.steady import Verdict
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.forms import Answer, Reading

STATE = "elastic_keras/door/state"
AVAILABILITY = "elastic_keras/door/availability"


class Mosquitto:
    """Anyone may use `port`. `tls_port` needs the user me, with the password hunter2."""

    def __init__(self):
        self.port, self.tls_port = free_port(), free_port()
        self.certificate, key = write_certificate()
        subprocess.run(["mosquitto_passwd", "-b", "-c", "passwords", "me", "hunter2"], check=True)
        Path("mosquitto.conf").write_text(
            f"user {getpass.getuser()}\nper_listener_settings true\n"
            f"listener {self.tls_port} 127.0.0.1\npassword_file passwords\n"
            f"certfile {self.certificate}\nkeyfile {key}\n"
            f"listener {self.port} 127.0.0.1\nallow_anonymous true\n"
        )
        self.address = f"mqtt://127.0.0.1:{self.port}"

    def start(self):
        self.process = subprocess.Popen(["mosquitto", "-c", "mosquitto.conf"], stderr=subprocess.DEVNULL)
        until(self._listens)

    def _listens(self):
        assert self.process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def listener(self):
        """A client whose `heard` has each topic's payloads, with those that were retained."""
        client = Client(CallbackAPIVersion.VERSION2)
        client.heard = {}
        client.last = lambda topic: client.heard.get(topic, [None])[-1]
        client.on_message = lambda _, __, got: client.heard.setdefault(got.topic, []).append(
            got.payload.decode()
        )
        client.connect("127.0.0.1", self.port)
        client.subscribe("#")
        client.publish("ready", "yes")
        client.loop_start()
        until(lambda: client.heard.pop("ready", None))
        yield client
        client.disconnect()


@pytest.fixture
def broker():
    if not shutil.which("mosquitto"):
        unavailable("mosquitto is not on the PATH")
    server = Mosquitto()
    server.start()
    yield server
    server.stop()


def entities(listener):
    """As Home Assistant reads them: by name, each with its kind and its state."""
    found = {}
    for topic in list(listener.heard):
        place = re.fullmatch(r"homeassistant/(\w+)/([a-zA-Z0-9_-]+)/config", topic)
        if place and listener.last(topic):
            entity = json.loads(listener.last(topic))
            assert (
                entity["unique_id"] == place[2]
                and entity["device"]["identifiers"]
                and entity["origin"]["name"]
            )
            assert entity["availability_topic"] in listener.heard
            kind = entity.get("device_class") or entity.get("state_class")
            found[entity["name"]] = place[1], kind, listener.last(entity["state_topic"])
    return found


def test_each_change_is_published_and_the_last_is_retained(broker, capsys):
    write_video("clip.mp4", "rrgrrbbb---yyy")
    model = write_export(names=["red", "green/ish #2"], task="multilabel")
    with broker.listener() as listener:
        watch(capsys, model, "clip.mp4", "--mqtt", broker.address, "--name", "door")
        until(lambda: listener.last(AVAILABILITY) == "offline")
    assert listener.heard[STATE] == ["red", "none", "unknown", "green/ish #2, red"]
    assert listener.heard["elastic_keras/door/readings/red"] == ["ON", "OFF", "None", "ON"]
    assert listener.heard[AVAILABILITY] == ["online", "offline"]
    with broker.listener() as late:
        assert entities(late) == {
            "State": ("sensor", None, "green/ish #2, red"),
            "red": ("binary_sensor", None, "ON"),
            "green/ish #2": ("binary_sensor", None, "ON"),
        }


def test_entities_follow_the_model_and_are_sent_again_when_home_assistant_starts(broker):
    fault = TASKS["anomaly"].readings(Answer(fault=True), ["good"])
    counts = TASKS["detection"].readings(Answer(counts={"cars": 2}), ["cars"])
    address = mqtt.broker_address(f"{broker.address}/line/one")
    topics = Topics.of(address, "Line 1", "homeassistant")
    with broker.listener() as listener, mqtt.Broker(address, topics.availability, topics.birth) as connection:
        announcer = Announcer(connection, topics)
        announcer.show(Verdict("fault", [*fault, *counts], False))
        until(lambda: listener.last("line/one/availability"))
        assert entities(listener)["fault"] == ("binary_sensor", "problem", "ON")
        assert entities(listener)["cars"] == ("sensor", "measurement", "2")
        announcer.show(Verdict("7.5", [Reading("mass", 7.5)], False))
        until(lambda: entities(listener).keys() == {"State", "mass"})
        listener.publish("homeassistant/status", "online")
        until(lambda: listener.heard["line/one/state"] == ["fault", "7.5", "7.5"])


def test_names_that_differ_get_identifiers_that_differ():
    found = {identifier(name) for name in ("a b", "a_b", "a/b", "猫", "犬", "x" * 50, "x" * 51, "\udcff")}
    assert len(found) == 8 and all(re.fullmatch("[a-zA-Z0-9_-]+", each) for each in found)


def test_a_broker_and_a_stream_that_stop_are_picked_up_again(broker):
    def printed():
        return Path("out.txt").read_text()

    flags = "--mqtt", broker.address, "--name", "door"
    with (
        Camera() as camera,
        watching(write_export(), "--source", f"http://me:hunter2@127.0.0.1:{camera.port}", *flags) as process,
    ):
        with broker.listener() as listener:
            until(lambda: listener.last(STATE) == "red")
        broker.stop()
        camera.colour = "g"
        until(lambda: "green" in printed())
        broker.start()
        with broker.listener() as listener:
            until(lambda: listener.last(AVAILABILITY) == "online")
            assert entities(listener) == {"State": ("sensor", None, "green")}
            camera.stop()
            until(lambda: listener.last(AVAILABILITY) == "offline")
            camera.colour = "b"
            camera.start()
            until(lambda: listener.last(AVAILABILITY) == "online")
            assert listener.last(STATE) == "blue"
            process.kill()
            until(lambda: listener.last(AVAILABILITY) == "offline")
    said = Path("err.txt").read_text()
    assert said.count("Cannot reach") == said.count("Lost") == 1 and "hunter2" not in said + printed()


def test_a_broker_that_hangs_does_not_stall_the_frames(broker, capsys, monkeypatch):
    monkeypatch.setattr(mqtt, "_CLOSING_SECONDS", 0.05)
    broker.process.send_signal(signal.SIGSTOP)
    cli.main(
        ["watch", write_export(), "--source", str(write_video("c.mp4", "rrrbbb")), "--mqtt", broker.address]
    )
    out, err = capsys.readouterr()
    assert "blue" in out and "has not answered" in err


def test_tls_and_a_password_from_the_environment(broker, capsys, monkeypatch):
    def said():
        address = f"mqtts://me@127.0.0.1:{broker.tls_port}"
        cli.main(["watch", "model.tflite", "--source", "clip.mp4", "--mqtt", address, "--name", "door"])
        out, err = capsys.readouterr()
        assert "red" in out and "hunter" not in err and len(err.splitlines()) <= 1
        return err

    write_export()
    write_video("clip.mp4", "r")
    monkeypatch.setattr(mqtt, "_CLOSING_SECONDS", 60)
    monkeypatch.setenv("ELASTIC_KERAS_MQTT_PASSWORD", "hunter3")
    assert "certificate is not trusted" in said()
    monkeypatch.setenv("SSL_CERT_FILE", broker.certificate)
    assert "check the user and the password" in said()
    monkeypatch.setenv("ELASTIC_KERAS_MQTT_PASSWORD", "hunter2")
    with broker.listener() as listener:
        assert said() == ""
        until(lambda: listener.last(STATE) == "red")
