"""The two Flower apps, each beside its daemon: `relay.py link` for the server, `relay.py node` for a board.

This is a script, and imports only Flower, so that it can run in another environment than TensorFlow's. The
apps carry messages as files, and never open them. The parent gives orders on standard input and gets events
on standard output, one JSON object to a line. The script ends with its input, so it dies with its parent.

Flower would usually run the code that a server sends. Here both daemons leave their tasks to these apps.
"""

import base64
import datetime
import json
import logging
import os
import queue
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import uvicorn
from cryptography.hazmat.primitives.serialization import load_ssh_public_key
from flwr.app import Array, ArrayRecord, Context, Message, RecordDict
from flwr.cli.build import build_fab_from_files
from flwr.clientapp import ClientApp
from flwr.common.constant import SYSTEM_TIME_TOLERANCE, TIMESTAMP_HEADER, TIMESTAMP_TOLERANCE, SubStatus
from flwr.common.serde import context_from_proto, run_from_proto
from flwr.proto.control_pb2 import RegisterNodeRequest, StartRunRequest
from flwr.proto.fab_pb2 import Fab
from flwr.proto.runtime_pb2 import AcquireTaskRequest, PullTaskInputRequest
from flwr.serverapp import Grid, ServerApp
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER, TaskType
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.primitives.asymmetric import bytes_to_public_key, public_key_to_bytes, verify_signature
from flwr.supercore.retry import make_simple_http_retry_invoker
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from starlette.datastructures import Headers
from starlette.responses import JSONResponse

_POLL_SECONDS = 0.2
_LARGEST_BODY = 8 * 2**20  # Flower sends arrays in chunks of 5 MiB
_YEAR = 365 * 86400.0
_EMPTY_APP = b"""
[project]
name = "elastic-keras"
version = "1.0.0"
[tool.flwr.app]
publisher = "elastic-keras"
[tool.flwr.app.components]
serverapp = "relay:server_app"
clientapp = "relay:client_app"
"""

_events = os.fdopen(os.dup(1), "w", buffering=1)
_orders: queue.Queue[dict[str, Any]] = queue.Queue()
server_app = ServerApp()
client_app = ClientApp()


def _tell(**event: Any) -> None:
    print(json.dumps(event), file=_events)


def _take_orders() -> None:
    for line in sys.stdin:
        _orders.put(json.loads(line))


def _content(file: str) -> RecordDict:
    data = Path(file).read_bytes()
    return RecordDict({"file": ArrayRecord({"bytes": Array("uint8", (len(data),), "raw", data)})})


def _stored(message: Message, file: str) -> dict[str, str]:
    """The fields of the event that reports a message."""
    if message.has_error():
        return {"lost": "it went offline"}
    try:
        Path(file).write_bytes(message.content.array_records["file"]["bytes"].data)
    except (KeyError, OSError) as error:
        return {"lost": f"its message could not be stored ({error})"}
    return {"file": file}


@server_app.main()
def _serve(grid: Grid, context: Context) -> None:
    """A node is named with its time of arrival, since one with a key keeps its number after a restart."""
    known: dict[str, str] = {}
    pending: dict[str, dict[str, Any]] = {}
    while True:
        nodes = {f"{node.node_id}@{node.last_activated_at}": node.name for node in grid.get_nodes()}
        if nodes != known:
            known = nodes
            _tell(nodes=nodes)
        while not _orders.empty():
            order = _orders.get()
            message = Message(_content(order["file"]), int(order["node"].split("@")[0]), "query", ttl=_YEAR)
            Path(order["file"]).unlink()
            if order["node"] in known and (sent := next(iter(grid.push_messages([message])), None)):
                pending[sent] = order
            else:
                _tell(ticket=order["ticket"], lost="it went offline")
        for sent in list(pending):  # one at a time, so that only one is in this process's memory
            for reply in grid.pull_messages([sent]):
                order = pending.pop(sent)
                _tell(ticket=order["ticket"], **_stored(reply, order["file"]))
        time.sleep(_POLL_SECONDS)


@client_app.query()
def _answer(message: Message, context: Context) -> Message:
    _tell(**_stored(message, "request"))
    return Message(_content(_orders.get()["file"]), reply_to=message)


def _client(kind: Any, address: str, *interceptors: Any) -> Any:
    retrying = make_simple_http_retry_invoker()
    return kind.from_server_address(address, True, None, interceptors, retry_invoker=retrying)


def _next_task(address: str, kind: str) -> str:
    """Its token."""
    client = _client(RuntimeHttpClient, address)
    while not (token := client.AcquireTask(AcquireTaskRequest(supported_task_types=[kind])).token):
        time.sleep(_POLL_SECONDS)
    client.close()
    return token


def _run_server_app(address: str, keys: dict[str, bytes]) -> None:
    from flwr.superlink.grid import HttpGrid

    control = _client(ControlHttpClient, address)
    for name, key in keys.items():
        control.RegisterNode(RegisterNodeRequest(public_key=key, name=name))
    control.StartRun(
        StartRunRequest(fab=Fab(content=build_fab_from_files({"pyproject.toml": _EMPTY_APP})[0]))
    )
    grid = HttpGrid(address, insecure=True, token=_next_task(address, TaskType.SERVER_APP))
    HeartbeatSender(make_task_heartbeat_fn_http(grid._runtime_client)).start()
    task = grid._runtime_client.PullTaskInput(PullTaskInputRequest())
    TaskIdentity.task_id = task.task_id
    TaskIdentity.run_id = task.run.run_id
    TaskIdentity.node_id = task.context.node_id
    grid.set_run(run_from_proto(task.run))
    _tell(nodes={})
    server_app(grid, context_from_proto(task.context))


def _run_client_app(address: str) -> None:
    from flwr.supernode.runtime import run_clientapp as runtime

    while True:
        token = _next_task(address, TaskType.CLIENT_APP)
        client = _client(RuntimeHttpClient, address, RuntimeTokenHttpInterceptor(token))
        heartbeat = HeartbeatSender(make_task_heartbeat_fn_http(client))
        heartbeat.start()
        message, context, _, _ = runtime.pull_task_input(client)
        runtime.push_message(client, client_app(message, context), context)
        runtime.push_task_output(client, context, SubStatus.COMPLETED, "")
        heartbeat.stop()
        client.close()


def _in_background(work: Callable[[], Any]) -> None:
    """When it ends, so does the process, which first lets a SuperNode say goodbye."""

    def run() -> None:
        try:
            work()
        except Exception:
            traceback.print_exc()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(3)
        os._exit(1)

    threading.Thread(target=run, daemon=True).start()


def _is_signed(headers: Headers, keys: set[bytes]) -> bool:
    """Whether one of these keys has signed the caller's time, and that is about now."""
    try:
        key = base64.b64decode(headers[FLEET_HTTP_PUBLIC_KEY_HEADER])
        signature = base64.b64decode(headers[FLEET_HTTP_SIGNATURE_HEADER])
        stamp = headers[TIMESTAMP_HEADER]
        age = time.time() - datetime.datetime.fromisoformat(stamp).timestamp()
    except (KeyError, ValueError):
        return False
    is_fresh = -SYSTEM_TIME_TOLERANCE < age < TIMESTAMP_TOLERANCE + SYSTEM_TIME_TOLERANCE
    return key in keys and is_fresh and verify_signature(bytes_to_public_key(key), stamp.encode(), signature)


def _objection(scope: Any, keys: set[bytes] | None) -> tuple[int, str] | None:
    """The status and the reason with which to turn a request away, judged by its path and headers alone.

    Flower would read a whole body before it asks who sent it. It also serves its unauthenticated controls
    beside the boards' routes.
    """
    headers = Headers(scope=scope)
    if not scope["path"].startswith("/v1/fleet/"):
        return 404, "Not found"
    if keys is not None and not _is_signed(headers, keys):
        return 401, "Unknown key, or wrong clock"
    if "transfer-encoding" in headers:
        return 411, "A body must state its length"
    if int(headers.get("content-length", 0)) > _LARGEST_BODY:
        return 413, "The body is too large"
    return None


def _as_flower_has_it(ssh_key: str) -> bytes:
    return public_key_to_bytes(load_ssh_public_key(ssh_key.encode()))  # type: ignore[arg-type]


def link(settings: dict[str, Any]) -> None:
    """The boards get a guarded port. The server's app has one of its own, on loopback."""
    from flwr.superlink.cli.flower_superlink import SuperLinkLifespan, _parse_superlink_lifespan_config
    from flwr.superlink.main import create_app

    config = _parse_superlink_lifespan_config()
    app = create_app(config, SuperLinkLifespan)
    keys = {name: _as_flower_has_it(key) for name, key in settings["keys"].items()}
    admitted = set(keys.values()) if config.enable_supernode_auth else None

    async def for_boards(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "lifespan" and (objection := _objection(scope, admitted)):
            status, reason = objection
            await JSONResponse({"detail": reason}, status, {"connection": "close"})(scope, receive, send)
        else:
            await app(scope, receive, send)

    def server(served: Any, **more: Any) -> uvicorn.Server:
        return uvicorn.Server(
            uvicorn.Config(served, log_level="warning", timeout_graceful_shutdown=1, ws="none", **more)
        )

    private = socket.create_server(("127.0.0.1", 0))
    _in_background(lambda: server(app, lifespan="off").run([private]))
    _in_background(lambda: _run_server_app(f"127.0.0.1:{private.getsockname()[1]}", keys))
    public = server(for_boards, ssl_certfile=config.ssl_certfile, ssl_keyfile=config.ssl_keyfile)
    public.run([socket.socket(fileno=settings["socket"])])


class _EndAtError(logging.Handler):
    """After a lost message or connection, a SuperNode may just log it and idle. The parent starts another."""

    def emit(self, record: logging.LogRecord) -> None:
        _in_background(lambda: None)


def node(settings: dict[str, Any]) -> None:
    from flwr.supernode.cli import flower_supernode

    logging.getLogger("flwr").addHandler(_EndAtError(logging.ERROR))
    sys.argv += ["--host", "127.0.0.1", "--port", str(settings["port"])]
    _in_background(lambda: _run_client_app(f"127.0.0.1:{settings['port']}"))
    flower_supernode()


if __name__ == "__main__":
    os.dup2(2, 1)
    role = sys.argv.pop(1)
    given = json.loads(sys.stdin.readline())
    sys.argv += ["--isolation", "process"]
    _in_background(_take_orders)
    {"link": link, "node": node}[role](given)
