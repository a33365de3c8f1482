import base64
import os
import ssl
import struct
import sys
import threading
import types
from contextlib import closing
from http.server import HTTPServer, SimpleHTTPRequestHandler
from itertools import islice
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from clips import Camera, RtspCamera, free_port, letter_of, plain, until, write_video
from PIL import Image
from watched import write_certificate

from elastic_keras import ElasticError
from elastic_keras.common.geometry import Size
from elastic_keras.data.video import Video
from elastic_keras.live import arriving, feeds, sources
from elastic_keras.live.addresses import Address
from elastic_keras.live.frames import Every
from elastic_keras.live.sources import open_camera, open_source


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(sources, "RETRY_SECONDS", 0.02)
    monkeypatch.setattr(feeds, "_LOOK_SECONDS", 0.02)


def letters(frames):
    return "".join(letter_of(frame.picture.pixels) for frame in frames)


def read(name, every="1"):
    with open_source(str(name), Every.parse(every)) as source:
        return list(source.frames())


@pytest.mark.parametrize("name", ["clip.mp4", "12:30 clip.MKV", "bare.h264"])
def test_a_file_gives_every_frame_in_order(name):
    frames = read(write_video(name, "rrgbbgrrrb"))
    assert letters(frames) == "rrgbbgrrrb" and [frame.number for frame in frames] == list(range(10))
    np.testing.assert_allclose(frames[2].picture.pixels, plain("g"), atol=5)


def test_every_takes_a_number_of_frames_or_a_time():
    write_video("clip.mp4", "rgb" * 7, rate=10)
    assert [frame.number for frame in read("clip.mp4", "8")] == [0, 8, 16]
    assert [frame.seconds for frame in read("clip.mp4", "300ms")] == pytest.approx(0.3 * np.arange(7))
    assert [frame.number for frame in read("clip.mp4", "1s")] == [0, 10, 20]
    for bad in ("0", "0.5", "-1", "", "2 fortnights"):
        with pytest.raises(ElasticError, match="every must be"):
            Every.parse(bad)


def test_a_phones_video_is_turned_upright():
    stored = plain("b")
    stored[:, :16] = plain("r")[:, :16]
    content = write_video("clip.mp4", [stored]).read_bytes()
    unit = struct.pack(">9i", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)
    clockwise = struct.pack(">9i", 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30)
    start, _, end = content.rpartition(unit)
    Path("clip.mp4").write_bytes(start + clockwise + end)
    [frame] = read("clip.mp4")
    assert frame.picture.size == (64, 48) and letter_of(frame.picture.pixels[:16]) == "r"
    fitted = frame.picture.fitted(Size(8, 4), {}, None)
    assert fitted.shape == (8, 4, 3) and letter_of(fitted[:2]) == "r"


def test_a_frame_is_resized_nearly_as_training_resizes_it():
    blots = np.random.default_rng(0).integers(30, 220, (12, 16, 3), np.uint8)
    [frame] = read(write_video("clip.mp4", [np.asarray(Image.fromarray(blots).resize((320, 240)))]))
    expected = Image.fromarray(frame.picture.pixels).resize((64, 32), Image.BILINEAR)
    assert np.abs(frame.picture.fitted(Size(32, 64), {}, None) - np.asarray(expected, float)).mean() < 2


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("917", "the camera 917"),
        ("/dev/null", "the camera /dev/null"),
        ("picamera", "needs picamera2"),
        ("missing.mp4", "no file or folder 'missing.mp4'"),
        ("text.mp4", "damaged, or is no video"),
        ("notes.txt", "holds no video"),
        ("me:hunter2@127.0.0.1/live", "no file or folder of that name"),
        ("rtsp://me:hunter2@127.0.0.1:{port}/live", "Connection refused"),
        ("http://127.0.0.1:{port}/video?pwd=hunter2", "Connection refused"),
        ("rtsp://me:hunter2@127.0.0.1:99999/", "not a valid address"),
        ("rtsp://me:hunter2", "not a valid address"),
        ("ftp://me:hunter2@127.0.0.1/", "must start with rtsp://"),
    ],
)
def test_a_bad_source_gets_one_line_without_its_password(name, cause, capfd, monkeypatch):
    monkeypatch.setitem(sys.modules, "picamera2", None)
    Path("notes.txt").write_text("Not a film.\n" * 100)
    Path("text.mp4").write_text("<html>Not found</html>")
    with pytest.raises(ElasticError, match=cause) as failure:
        read(name.format(port=free_port()))
    assert "hunter2" not in str(failure.value) and "\n" not in str(failure.value)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("password", ["plain", "p@ss", "a:b", "a#b", "a/b", "a?b", "50%", "é ü"])
def test_a_password_may_be_typed_as_it_is(password):
    address = Address.parse(f"RTSP://me:{password}@cam.local:554/a?b=c", "--source", ["rtsp"], "NONE")
    parts = urlsplit(address.with_secrets())
    assert (unquote(parts.password), parts.hostname, parts.path) == (password, "cam.local", "/a")
    assert str(address) == "rtsp://cam.local:554" and password not in repr(address)


@pytest.mark.parametrize("text", ["me:pw@cam/a?mail=x@other", "cam:80/a?mail=x@other", "cam/a?pwd=x@other"])
def test_an_address_whose_host_is_in_doubt_is_refused(text):
    with pytest.raises(ElasticError, match="%40"):
        Address.parse(f"http://{text}", "--source", ["http"], "NONE")


def test_a_stream_gives_its_newest_frame_and_is_picked_up_again(capfd, monkeypatch):
    monkeypatch.setenv("ELASTIC_KERAS_SOURCE_PASSWORD", "hunter@2")
    login = "Basic " + base64.b64encode(b"me:hunter@2").decode()
    with Camera(login) as camera, open_source(f"http://me@127.0.0.1:{camera.port}/") as source:
        frames = source.frames(on_loss=camera.start)
        assert letters([next(frames)]) == "r"
        camera.colour = "g"
        until(lambda: letters([source.newest]) == "g" and source.newest.number > 20)
        assert next(frames).number > 20

        camera.stop()
        until(lambda: source.problem)
        tries = []
        lose = source._lose
        monkeypatch.setattr(source, "_lose", lambda cause: (tries.append(cause), lose(cause)))
        until(lambda: len(tries) > 3)
        camera.colour = "b"
        assert letters([next(frames)]) == "b"
    lost, back = capfd.readouterr().err.splitlines()
    assert f"Lost http://127.0.0.1:{camera.port}" in lost and "again" in back and "hunter" not in lost + back


def test_a_decoder_that_falls_behind_skips_ahead(monkeypatch):
    received = []
    quick = {"analyzeduration": "1"}
    packets = Video.packets
    monkeypatch.setattr(Video, "packets", lambda self: (received.append(1) or p for p in packets(self)))
    with (
        Camera() as camera,
        closing(arriving.arriving_frames(f"http://127.0.0.1:{camera.port}", options=quick)) as frames,
    ):
        next(frames)
        until(lambda: len(received) > 30)
        camera.colour = "g"
        red = camera.sent + 1
        until(lambda: len(received) > red + 13)
        assert letter_of(next(frames).to_ndarray(format="rgb24")) == "g"


def test_a_stream_whose_data_holds_no_frames_is_given_up(monkeypatch):
    monkeypatch.setattr(Video, "decoded", lambda *_: [])
    monkeypatch.setattr(arriving, "_BLANK_SECONDS", 0.1)
    with Camera() as camera, pytest.raises(ElasticError, match="gives no frames"):
        read(f"http://127.0.0.1:{camera.port}")


def test_a_wrong_password_is_named_as_the_cause():
    with Camera("Basic other") as camera, pytest.raises(ElasticError, match="401"):
        read(f"http://me:hunter2@127.0.0.1:{camera.port}/")


def test_a_stream_over_tls_must_have_a_trusted_certificate(monkeypatch):
    certificate, key = write_certificate()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with Camera(tls=tls) as camera:
        with (
            pytest.raises(ElasticError, match="SSL_CERT_FILE"),
            open_source(f"https://127.0.0.1:{camera.port}"),
        ):
            pass
        monkeypatch.setenv("SSL_CERT_FILE", certificate)
        with open_source(f"https://127.0.0.1:{camera.port}") as source:
            assert letters([source.newest]) == "r"


def test_an_address_that_gives_one_picture_is_asked_again_and_again(capfd):
    Image.fromarray(plain("g")).save("now.jpg")
    handler = type("Quiet", (SimpleHTTPRequestHandler,), {"log_message": lambda *_: None})
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        with open_source(f"http://127.0.0.1:{server.server_port}/now.jpg") as source:
            assert letters(islice(source.frames(), 3)) == "ggg"
        server.shutdown()
    assert capfd.readouterr().err == ""


def test_rtsp():
    with open_source(f"rtsp://127.0.0.1:{RtspCamera().port}/live") as source:
        assert letters(islice(source.frames(), 1)) == "g"


def test_a_folder_gives_each_image_once_it_is_whole(capfd, monkeypatch):
    def put(name, letter, age=0):
        Image.fromarray(plain(letter)).save(name)
        os.utime(name, (os.stat(name).st_mtime - age,) * 2)

    Path("in/later").mkdir(parents=True)
    put("in/z.png", "r", age=90)
    put("in/a.jpg", "g", age=60)
    Path("in/broken.jpg").write_text("no")
    os.utime("in/broken.jpg", (0, 0))
    Path("in/notes.txt").write_text("no")
    monkeypatch.setattr(feeds, "_WRITING_SECONDS", 1000)
    with open_source("in") as source:
        frames = source.frames()
        assert letters(islice(frames, 2)) == "rg"
        put("whole.png", "g")
        Path("in/slow.png").write_bytes(Path("whole.png").read_bytes()[:80])
        put("in/later/b.png", "b")
        assert next(frames).picture.file == Path("in/later/b.png")
        Path("in/slow.png").write_bytes(Path("whole.png").read_bytes())
        assert next(frames).picture.file == Path("in/slow.png")
        put("in/z.png", "b")
        assert letters([next(frames)]) == "b"
    [warning] = capfd.readouterr().err.splitlines()
    assert "broken.jpg" in warning


def test_an_image_that_is_overwritten_all_the_time_is_seen(monkeypatch):
    Path("in").mkdir()
    look = feeds._stamps

    def overwritten(folder):
        Image.fromarray(plain("g")).save("in/latest.png")
        return look(folder)

    monkeypatch.setattr(feeds, "_stamps", overwritten)
    monkeypatch.setattr(feeds, "_RESTLESS_SECONDS", 0.05)
    with open_camera("in") as camera:
        assert letters([until(lambda: camera.newest)]) == "g"


def test_a_file_as_a_camera_plays_again_and_again():
    with open_camera(str(write_video("clip.mp4", "rgb", rate=50))) as camera:
        assert camera.newest.picture.pixels.shape == (48, 64, 3)
        until(lambda: camera.newest.number > 6)


def test_a_pi_camera_is_asked_for_rgb_and_is_closed(monkeypatch):
    """This stands in for picamera2, whose format BGR888 has red first."""
    events = []

    class Picamera2:
        def __init__(self, number):
            events.append(f"open {number}")

        def __enter__(self):
            return self

        def __exit__(self, *_):
            events.append("close")

        def create_video_configuration(self, main):
            return main

        def configure(self, main):
            self.order = {"BGR888": 1, "RGB888": -1}[main["format"]]

        def start(self):
            events.append("start")

        def capture_array(self, wait):
            return lambda: plain("r")[..., :: self.order]

        def wait(self, job, timeout):
            return job()

    monkeypatch.setitem(sys.modules, "picamera2", types.SimpleNamespace(Picamera2=Picamera2))
    with open_source("picamera:1") as source:
        assert letters(islice(source.frames(), 2)) == "rr"
    until(lambda: events == ["open 1", "start", "close"])
