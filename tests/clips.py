"""Videos, and servers on loopback that stream them, for tests."""

import io
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import numpy as np
from PIL import Image

COLOURS = {
    "r": (200, 40, 40),
    "g": (40, 200, 40),
    "b": (40, 40, 200),
    "y": (200, 200, 40),
    "-": (120, 120, 120),
}


def plain(letter, height=48, width=64):
    return np.full((height, width, 3), COLOURS[letter], np.uint8)


def letter_of(pixels):
    return "rgb"[int(np.mean(pixels, axis=(0, 1)).argmax())]


def write_video(path, frames, rate=10, key_every=250, **options):
    """`frames` are arrays, or the letters of colours."""
    frames = [plain(frame) if isinstance(frame, str) else frame for frame in frames]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(f"file:{path}", "w", options=options) as container:
        settings = {"crf": "12", "preset": "veryfast", "g": str(key_every), "sc_threshold": "0"}
        stream = container.add_stream("libx264", rate, settings)
        stream.height, stream.width = frames[0].shape[:2]
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return Path(path)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def until(condition, seconds=60):
    """What the condition gives, once that is true. The limit only ends a test that would hang."""
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.01)
    return found


class Camera:
    """Serves its `colour` as Motion JPEG over HTTP. It can be stopped, and started again on its port."""

    def __init__(self, login=None, tls=None):
        self.port = free_port()
        self.colour = "r"
        self.sent = 0
        self._login = login
        self._tls = tls
        self._server = None

    def start(self):
        camera = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                if camera._login and self.headers.get("Authorization") != camera._login:
                    self.send_response(401)
                    self.send_header("WWW-Authenticate", 'Basic realm="camera"')
                    return self.end_headers()
                self.send_response(200)
                self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
                self.end_headers()
                while camera._server is self.server:
                    jpeg = io.BytesIO()
                    Image.fromarray(plain(camera.colour)).save(jpeg, "JPEG")
                    head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {jpeg.tell()}\r\n\r\n"
                    self.wfile.write(head.encode() + jpeg.getvalue() + b"\r\n")
                    camera.sent += 1
                    time.sleep(0.02)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self._server.handle_error = lambda *_: None
        if self._tls:
            self._server.socket = self._tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def stop(self):
        server, self._server = self._server, None
        if server:
            server.shutdown()
            server.server_close()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


class RtspCamera:
    """Just enough of RTSP to serve one viewer green H.264, as RTP inside the TCP connection."""

    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        description = "v=0\r\ns=camera\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:one\r\n"
        with self._listener, self._listener.accept()[0] as viewer, viewer.makefile(newline="\r\n") as lines:
            method = ""
            while method != "PLAY":
                first, *fields = iter(lambda: lines.readline().strip(), "")
                method = first.split()[0]
                body = description if method == "DESCRIBE" else ""
                echoed = [field for field in fields if field.startswith(("CSeq", "Transport"))]
                reply = ["RTSP/1.0 200 OK", *echoed, "Session: 1", f"Content-Length: {len(body)}", "", body]
                viewer.sendall("\r\n".join(reply).encode())
            self._play(viewer)

    def _play(self, viewer):
        class Interleaved:
            def write(self, packet):
                is_control = 200 <= packet[1] <= 204
                with suppress(OSError):  # the viewer has left
                    viewer.sendall(b"$" + bytes([is_control]) + len(packet).to_bytes(2, "big") + packet)

        options = {"packetsize": "1400", "flush_packets": "1", "payload_type": "96"}
        container = av.open(Interleaved(), "w", format="rtp", options=options)
        stream = container.add_stream("libx264", 25, {"tune": "zerolatency", "g": "5"})
        stream.height, stream.width = 48, 64
        for number in range(50):
            frame = av.VideoFrame.from_ndarray(plain("g"), "rgb24")
            frame.pts = number
            container.mux(stream.encode(frame))
            time.sleep(0.01)
