"""The page's web server. No address holds a path: photos go by their ids, and runs by their names."""

import mimetypes
from typing import Any, TypeVar

import msgspec
from flask import Flask, request, send_file
from msgspec import Struct
from werkzeug import Response
from werkzeug.exceptions import HTTPException, NotFound, RequestEntityTooLarge, UnsupportedMediaType

from elastic_keras.common.console import printable
from elastic_keras.common.units import parse_duration
from elastic_keras.data.decode import UnreadableImageError
from elastic_keras.errors import ElasticError
from elastic_keras.runs.results import REPORT
from elastic_keras.teach.access import Access
from elastic_keras.teach.camera import Camera
from elastic_keras.teach.edits import Edit
from elastic_keras.teach.photos import Photo, as_jpeg, is_inside
from elastic_keras.teach.studio import Studio
from elastic_keras.teach.training import Trainer
from elastic_keras.teach.views import MOST_UPLOAD_BYTES, Moment, State

_POLL_SECONDS = 15
_LEARNING_SECONDS = 0.25  # a slower model's news follows later
_THUMBNAIL = 256
_SIDES = {"large": 1024, "zoomed": 3072}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_REPORT_POLICY = (
    "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

Body = TypeVar("Body")


class Done(Struct):
    """A change can be undone with its `ticket`. An undo has `kept` some labels that were set again since."""

    state: State
    ticket: str | None = None
    kept: int = 0


class Undo(Struct):
    tickets: list[str]


class Capture(Struct):
    label: str = ""


class Train(Struct):
    budget: str


class Export(Struct):
    run: str | None = None


class Routes:
    def __init__(self, studio: Studio, trainer: Trainer, camera: Camera | None) -> None:
        self._studio = studio
        self._folder = studio.folder
        self._trainer = trainer
        self._camera = camera

    def state(self) -> Response:
        """With `after`, it waits for a version other than that."""
        self._studio.wait_for_news(request.args.get("after", -1, int), _POLL_SECONDS)
        return _json(self._state())

    def photos(self) -> Response:
        start, count = (
            max(request.args.get(name, usual, int), 0) for name, usual in (("start", 0), ("count", 100))
        )
        return _json(Moment(self._studio).tiles(request.args.get("label"), start, count))

    def picture(self, id: str) -> Response:
        sight = self._studio.framing.of_photo(self._photo(id))
        content = as_jpeg(sight.image(_SIDES.get(request.args.get("size", ""), _THUMBNAIL)))
        return Response(content, mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=600"})

    def reply(self, id: str) -> Response:
        reply = self._studio.progress.lesson.reply
        sight = self._studio.framing.of_photo(self._photo(id))
        return _json(reply(sight) if reply else None)

    def boxes(self, id: str) -> Response:
        return _json(Moment(self._studio).drawing(self._photo(id).name))

    def live(self) -> Response:
        return _json(self._source().view(self._studio.framing, self._studio.progress.lesson))

    def run_file(self, name: str, file_name: str) -> Response:
        file = self._trainer.file(name, file_name)
        if not file or not file.is_file():
            raise NotFound("There is no such file.")
        response = send_file(file, as_attachment=file_name != REPORT)
        response.headers["Content-Security-Policy"] = _REPORT_POLICY
        return response

    def edit(self) -> Response:
        edit: Edit = _body(Edit)  # type: ignore[arg-type]
        return self._done(edit.make(self._folder), wait=_LEARNING_SECONDS * edit.is_learnt_at_once)

    def undo(self) -> Response:
        return self._done(kept=self._folder.undo(_body(Undo).tickets))

    def capture(self) -> Response:
        return self._done(self._source().capture(self._folder, _body(Capture).label), wait=0)

    def upload(self) -> Response:
        """The body is one image file."""
        _require("application/octet-stream")
        name, label = (request.args.get(field, "") for field in ("name", "label"))
        return self._done(self._folder.add(name, request.get_data(), label), wait=0)

    def train(self) -> Response:
        self._trainer.train(parse_duration(_body(Train).budget))
        return _json(Done(self._state()))

    def export(self) -> Response:
        self._trainer.export(_body(Export).run)
        return _json(Done(self._state()))

    def stop(self) -> Response:
        _require("application/json")
        self._trainer.stop()
        return _json(Done(self._state()))

    def _done(self, ticket: str | None = None, kept: int = 0, wait: float = _LEARNING_SECONDS) -> Response:
        self._studio.catch_up(wait)
        return _json(Done(self._state(), ticket, kept))

    def _state(self) -> State:
        return Moment(self._studio).state(self._trainer, self._camera)

    def _photo(self, id: str) -> Photo:
        photo = self._folder.contents[1].by_id.get(id)
        if not photo or not is_inside(photo.file, self._folder.path):  # it may have become a link
            raise NotFound("There is no such photo.")
        return photo

    def _source(self) -> Camera:
        if not self._camera:
            raise ElasticError("There is no camera. Start teach with --source.")
        return self._camera


def make_app(routes: Routes, access: Access) -> Flask:
    mimetypes.add_type("text/javascript", ".js")  # Windows may have registered another type
    app = Flask(__name__, static_folder="page")
    app.config["MAX_CONTENT_LENGTH"] = MOST_UPLOAD_BYTES
    app.before_request(lambda: access.check(request))
    app.after_request(_with_headers)
    for kind in (HTTPException, ElasticError, UnreadableImageError, OSError):
        app.register_error_handler(kind, _refusal)

    app.add_url_rule("/", "page", lambda: app.send_static_file("index.html"))
    app.add_url_rule("/api/photos/<id>/picture", view_func=routes.picture)
    app.add_url_rule("/api/photos/<id>/reply", view_func=routes.reply)
    app.add_url_rule("/api/photos/<id>/boxes", view_func=routes.boxes)
    app.add_url_rule("/runs/<name>/<file_name>", view_func=routes.run_file)
    for view in (routes.state, routes.photos, routes.live):
        app.add_url_rule(f"/api/{view.__name__}", view_func=view)
    for view in (
        routes.edit,
        routes.undo,
        routes.capture,
        routes.upload,
        routes.train,
        routes.export,
        routes.stop,
    ):
        app.add_url_rule(f"/api/{view.__name__}", view_func=view, methods=["POST"])
    return app


def _require(content_type: str) -> None:
    """Another site's form cannot send these types."""
    if request.mimetype != content_type:
        raise UnsupportedMediaType(f"The request must be {content_type}.")


def _body(shape: type[Body]) -> Body:
    _require("application/json")
    try:
        return msgspec.json.decode(request.get_data(), type=shape)
    except (msgspec.MsgspecError, RecursionError, UnicodeError) as error:
        raise ElasticError(f"The request is not as the page sends it: {error}.") from None


def _json(record: Any) -> Response:
    return Response(msgspec.json.encode(record), mimetype="application/json")


def _with_headers(response: Any) -> Any:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def _refusal(error: Exception) -> Response:
    """One sentence, as plain text."""
    status = 400
    message = str(error)
    if isinstance(error, RequestEntityTooLarge):
        status, message = 413, f"A file may have up to {MOST_UPLOAD_BYTES // 10**6} MB."
    elif isinstance(error, HTTPException):
        status, message = error.code or status, str(error.description)
    elif isinstance(error, OSError):
        status, message = 500, f"That was not saved: {error.strerror}. Check the folder and the free space."
    return Response(printable(message), status, mimetype="text/plain")
