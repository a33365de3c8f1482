"""What becomes of the text that names the camera."""

import shlex

import pytest

from elastic_keras import ElasticError
from elastic_keras.cli import teach
from elastic_keras.live.sources import open_camera
from elastic_keras.teach.camera import Camera

ADDRESS = "rtsp://me:secret@127.0.0.1:1/stream"


def test_the_watch_command_names_the_same_source_from_any_folder_and_no_address(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("my clip.mp4", "0"):
        (tmp_path / name).touch()
    words = [Camera(open_camera(given), given).word for given in ("my clip.mp4", "0", ADDRESS)]
    assert shlex.split(" ".join(words)) == [str(tmp_path.resolve() / "my clip.mp4"), "0", "ADDRESS"]


def test_an_address_does_not_become_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ElasticError, match="Give the address as --source"):
        teach.command({"folder": ADDRESS})
    assert not list(tmp_path.iterdir())
