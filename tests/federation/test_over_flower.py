"""The commands, over real Flower processes on loopback."""

import os
import socket
import ssl
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from helpers import fails, weights_of, write_model, write_stripes
from results import read_result

from elastic_keras import cli

# CI names a second environment here, as JetPack 6 needs one.
FLOWER = ["--flower_python", os.environ.get("ELASTIC_KERAS_TEST_FLOWER", sys.executable)]


def still_running(folder):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and Path(process.cwd()).is_relative_to(folder):
                found.append(process)
    return found


def until(condition, seconds=240):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "\n".join(log.read_text() for log in Path().glob("*.log"))
        time.sleep(0.1)


@pytest.fixture
def start(tmp_path):
    def run(log, *words):
        with open(f"{log}.log", "w") as output:
            command = [sys.executable, "-m", "elastic_keras", "federate", *map(str, [*words, *FLOWER])]
            return subprocess.Popen(command, stdout=output, stderr=output)

    write_model("own.keras")
    yield run
    for process in still_running(tmp_path):
        process.kill()


@pytest.mark.slow
def test_a_simulation_gives_every_board_the_model_and_leaves_no_process(start, tmp_path):
    data = write_stripes(tmp_path / "stripes")
    flags = [
        "--dataset",
        data,
        "--model",
        "own.keras",
        "--boards",
        2,
        "--partition",
        "by_class",
        "--out",
        "run",
    ]
    assert start("all", "simulate", *flags).wait(300) == 0, Path("all.log").read_text()
    assert not still_running(tmp_path)
    boards = read_result(Path("run"))["federation"]["boards"]
    assert [(row["classes"], row["in_head"]) for row in boards] == [(2, True), (1, True)]
    assert not any(row["notes"] for row in boards)
    assert weights_of("run") == weights_of("run/boards/board-1") == weights_of("run/boards/board-2")


@pytest.mark.slow
def test_with_keys_a_stranger_stays_out_and_the_run_outlasts_kills_in_a_round(start, tmp_path):
    cli.main(["federate", "keys", "a", "stranger", "--host", "localhost", *FLOWER])
    cli.main(["federate", "keys", "b", *FLOWER])
    Path("keys/server/stranger.pub").unlink()
    assert Path("keys/boards/a/a.id").stat().st_mode & 0o077 == 0
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    shared = ["--model", "own.keras"]
    serving = ["serve", "--address", address, "--keys", "keys/server", "--boards", 2, "--out", "run", *shared]
    serving += ["--budget", "1h", "--rounds", 1000, "--learning_rate", 1e4]  # three short rounds, all undone

    def join(name, *more):
        data = write_stripes(tmp_path / f"photos-{name}", 60, seed=len(name) + ord(name[0]))
        return start(
            name,
            "join",
            address,
            "--dataset",
            data,
            "--keys",
            f"keys/boards/{name}",
            "--out",
            name,
            *shared,
            *more,
        )

    server, a, b, stranger = (
        start("server", *serving),
        join("a"),
        join("b"),
        join("stranger", "--patience", "20s"),
    )
    until(lambda: "Round 1: training" in Path("b.log").read_text())
    context = ssl.create_default_context(cafile="keys/server/server.crt")
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )
    with pytest.raises(urllib.error.HTTPError, match="404"):
        opener.open(f"https://{address}/v1/control/list-runs", b"")
    listening = [
        c.laddr.ip for p in still_running(tmp_path) for c in p.net_connections() if c.status == "LISTEN"
    ]
    assert set(listening) == {"127.0.0.1"}

    b.kill()
    server.kill()
    server.wait()
    until(lambda: not still_running(tmp_path / "run"), 20)
    server, b = start("server", *serving, "--resume"), join("b")
    assert [process.wait(300) for process in (server, a, b, stranger)] == [0, 0, 0, 1]
    assert "Resuming" in Path("server.log").read_text()
    assert "has not taken this board" in Path("stranger.log").read_text()
    federation = read_result(Path("run"))["federation"]
    assert (
        [row["name"] for row in federation["boards"]]
        == sorted(federation["rounds"][0]["boards"])
        == ["a", "b"]
    )
    assert weights_of("run") == weights_of("a") == weights_of("b") and not still_running(tmp_path)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("serve --boards 2 --address 0.0.0.0", "keys are needed"),
        ("serve --boards 0", "boards must be a positive"),
        ("serve --boards 2 --address host:port", "is no address"),
        ("serve --boards 2 --keys photos", "does not hold the server's keys"),
        ("serve --boards 2 --flower_python photos", "There is no"),
        ("join 127.0.0.1 --dataset photos --name a/b", "cannot name a board"),
        ("join 127.0.0.1 --dataset photos --name a", "--allow_few"),
        ("keys a", "Give --host"),
        ("keys a --host 0.0.0.0", "No board can reach"),
        ("keys a --host hub,hub.local", "No board can reach"),
    ],
)
def test_mistakes_are_named_before_anything_is_sent(words, expected, tmp_path, capsys):
    write_stripes(tmp_path / "photos", 15)
    command, *rest = words.split()
    assert expected in fails(capsys, cli.main, "federate", command, *FLOWER, *rest)
    assert not list(tmp_path.glob("runs/*"))
