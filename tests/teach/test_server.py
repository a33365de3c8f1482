"""What the server refuses, and teaching from a run. These go through Flask's own test client."""

import io
import shutil
import socket
from pathlib import Path

import pytest
from helpers import fails, write_digits
from PIL import Image
from pupils import paint, saved_labels, saved_rows, sorted_photos

import elastic_keras as ek
from elastic_keras import cli
from elastic_keras.teach import serving, training
from elastic_keras.teach.access import Access
from elastic_keras.teach.folder import Folder, claimed
from elastic_keras.teach.notes import Notes
from elastic_keras.teach.server import Routes, make_app
from elastic_keras.teach.studio import Studio
from elastic_keras.teach.training import Trainer
from elastic_keras.teach.views import MOST_UPLOAD_BYTES

RUN = Path(__file__).parents[1] / "fixtures" / "release_0.2.0" / "run"
ADD = {"edit": "add", "name": "new"}
LOOPBACK = Access.of("127.0.0.1", "127.0.0.1", 80)


def client_of(path, access=LOOPBACK, notes=None):
    with claimed(path) as resolved:
        studio = Studio(Folder(resolved, notes or Notes()))
    client = make_app(
        Routes(studio, Trainer(studio.folder, "0", studio.announce), None), access
    ).test_client()
    client.studio = studio
    return client


@pytest.fixture
def client():
    return client_of(sorted_photos(Path("photos"), 1))


def upload(client, name, content, label=""):
    query = {"name": name, "label": label}
    return client.post(
        "/api/upload", query_string=query, data=content, content_type="application/octet-stream"
    )


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "localhost.example"},
        {"Host": "192.0.2.1"},
        {"Origin": "http://other.example"},
        {"Origin": "http://localhost:9"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_other_sites_can_neither_read_nor_drive_it(client, headers):
    assert client.get("/api/state", headers=headers).status_code == 403
    assert client.post("/api/edit", json=ADD, headers=headers).status_code == 403
    assert Notes.read(Path("photos")).classes == ["blue", "red"]


def test_its_own_page_may_and_a_form_may_not(client):
    assert (
        client.post("/api/edit", data='{"edit": "add", "name": "x"}', content_type="text/plain").status_code
        == 415
    )
    own = {"Origin": "http://localhost", "Sec-Fetch-Site": "same-origin"}
    assert client.post("/api/edit", json=ADD, headers=own).status_code == 200
    page = client.get("/", headers={"Sec-Fetch-Site": "cross-site"})
    policy = page.headers["Content-Security-Policy"]
    assert page.status_code == 200 and "frame-ancestors 'none'" in policy and "unsafe" not in policy


def test_beyond_loopback_everything_needs_the_printed_token():
    assert LOOPBACK.token is Access.of("::1", "::1", 80).token is None
    access = Access.of("0.0.0.0", "0.0.0.0", 80)
    assert f"http://127.0.0.1:80/?token={access.token}" in access.links() and len(access.token) >= 24
    client = client_of(Path("photos"), access)
    for address in (
        "/",
        "/page/main.js",
        "/api/state",
        "/?token=",
        "/?token=é",
        f"/?token={access.token[:-1]}",
    ):
        assert client.get(address).status_code == 401
    assert client.post("/api/edit", json=ADD).status_code == 401
    assert client.get("/api/state", headers={"Authorization": f"Bearer {access.token}"}).status_code == 200
    entered = client.get(f"/?token={access.token}")
    assert entered.location == "/" and "HttpOnly" in entered.headers["Set-Cookie"]
    assert client.post("/api/edit", json=ADD).status_code == 200
    assert client.post("/api/edit", json=ADD, headers={"Origin": "http://other.example"}).status_code == 403
    assert client.get(f"/?token={access.token}", headers={"Host": "rebound.example"}).status_code == 403


def test_it_serves_nothing_outside_its_folder():
    secret = paint(Path("outside/secret.png"), "green").resolve()
    folder = sorted_photos(Path("photos"), 1)
    (folder / "red" / "link.png").symlink_to(secret)
    (folder / "unsorted").symlink_to(secret.parent)
    client = client_of(folder)
    tiles = client.get("/api/photos").json["tiles"]
    assert [tile["name"] for tile in tiles] == ["blue/blue00.png", "red/red00.png"]
    assert "links to other places" in client.get("/api/state").json["notices"][0]
    picture = f"/api/photos/{tiles[0]['id']}/picture"
    assert Image.open(io.BytesIO(client.get(picture).data)).size == (48, 48)
    (folder / tiles[0]["name"]).unlink()
    (folder / tiles[0]["name"]).symlink_to(secret)
    for address in (
        picture,
        "/page/../server.py",
        "/page/%2e%2e/server.py",
        "/runs/../teach.json",
        "/runs/%2e%2e/teach.json",
    ):
        assert client.get(address).status_code == 404
    assert upload(client, "new.png", secret.read_bytes()).status_code == 400
    assert list(secret.parent.iterdir()) == [secret]


def test_uploads_stay_in_the_inbox_replace_nothing_and_have_a_limit(client):
    red, green = (paint(Path(f"{colour}.png"), colour).read_bytes() for colour in ("red", "green"))
    for name, content in [
        ("../../a.png", red),
        ("a.png", green),
        ("a.png", red),
        ("..\\.x.html", red),
        ("", red),
    ]:
        assert upload(client, name, content, "red").status_code == 200
    found = {path.name: path.read_bytes() for path in Path("photos/unsorted").iterdir()}
    assert found == {"a.png": red, "a-2.png": green, "x.png": red, "photo.png": red}
    assert "not an image" in upload(client, "b.png", b"<script>").text
    assert "a video must be copied into" in upload(client, "b.mp4", bytes(100)).text
    assert (
        upload(client, "b.png", red[:-200]).status_code
        == upload(client, "b.png", red, "gone").status_code
        == 400
    )
    refusal = upload(client, "b.png", bytes(MOST_UPLOAD_BYTES + 1))
    assert (refusal.status_code, refusal.text) == (413, "A file may have up to 50 MB.")
    assert len(saved_rows("photos")) == len(saved_labels("photos")) == 6


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("edit", [], "not as the page sends it"),
        ("edit", {"edit": "add", "name": " "}, "from 1 to 80"),
        ("edit", {"edit": "add", "name": "x" * 81}, "from 1 to 80"),
        ("edit", {"edit": "add", "name": "RED"}, "'red' already"),
        ("edit", {"edit": "label", "photos": ["none"], "label": "red"}, "no longer in the folder"),
        ("edit", {"edit": "label", "photos": [], "label": "gone"}, "another tab"),
        ("edit", {"edit": "task", "task": "poetry"}, "cannot be taught"),
        ("train", {"budget": "soon"}, "positive duration"),
        ("export", {"run": ".."}, "no such run"),
        ("capture", {}, "--source"),
    ],
)
def test_a_bad_request_gets_its_reason(client, path, body, words):
    refusal = client.post(f"/api/{path}", json=body)
    assert refusal.status_code == 400 and words in refusal.text


def test_the_command_names_what_is_wrong(capsys):
    Path("file.txt").touch()
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "another --port" in fails(capsys, cli.main, "teach", "new", "--port", busy.getsockname()[1])
    for words, flags in {
        "is a file": ["file.txt"],
        "add --model": [RUN],
        "no file or folder": ["new", "--source", "missing.mp4"],
        "Could not read": ["new", "--source", "file.txt"],
        "own size and crop": ["new", "--model", RUN, "--crop", "0,0,0.5,1"],
        "at least": ["new", "--input_size", 3],
    }.items():
        assert words in fails(capsys, cli.main, "teach", *flags, "--port", 0)
    assert not Path("new").exists()


def test_it_starts_from_a_run_without_that_runs_photos(monkeypatch):
    class AtOnce:
        is_busy = False
        activity = None

        def __init__(self, steps, _):
            for step in steps:
                cli.main(step.words)

    monkeypatch.setattr(training, "Child", AtOnce)
    shutil.copytree(RUN, "run")
    truth = {}
    Path("photos").mkdir()
    for number, file in enumerate(sorted(write_digits(Path("digits")).glob("*/*.png"))):
        truth[f"IMG_{number}.png"] = file.parent.name
        shutil.copy(file, f"photos/IMG_{number}.png")
    wishes = serving.Wishes(folder="photos", host="", port=0, model="run")
    client = client_of(Path("photos"), notes=serving.noted(Notes(), wishes))
    client.studio.work()
    tiles = client.get("/api/photos").json["tiles"]
    theirs = ek.load("run").predict([f"photos/{tile['name']}" for tile in tiles])
    assert sum(a["guess"]["class"] == b["top"][0]["class"] for a, b in zip(tiles, theirs, strict=True)) >= 18

    ones = [tile["id"] for tile in tiles if truth[tile["name"]] == "1"]
    for body in (
        {"edit": "rename", "name": "1", "to": "one"},
        {"edit": "rename", "name": "7", "to": "one"},
        {"edit": "remove", "name": "9"},
        {"edit": "label", "photos": ones, "label": "one"},
    ):
        assert client.post("/api/edit", json=body).status_code == 200
    client.studio.work()
    classes = {each["name"]: each for each in client.get("/api/state").json["classes"]}
    assert classes["one"] == {"name": "one", "photos": len(ones), "remembered": 24} and len(classes) == 8
    [trained] = client.post("/api/export", json={}).json["state"]["trained"]
    assert set(ek.load(trained["watch"].split()[2]).class_names) == set(classes)
    assert "they are gone" in client.post("/api/train", json={"budget": "1m"}).text
