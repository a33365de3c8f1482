"""The frame rate of `watch` beside that of a bare LiteRT interpreter, and its memory over many frames.

    python -m benchmarks.watching model.tflite clip.mp4

The clip is repeated to the length that is needed. Each row is appended to a file as one line of JSON.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import datetime
from itertools import count, islice
from pathlib import Path

import av
import numpy as np
import psutil

from benchmarks.rows import RESULTS, machine
from elastic_keras import interpreter
from elastic_keras.common import console
from elastic_keras.common.geometry import Size
from elastic_keras.data.video import resized_rgb
from elastic_keras.device.boards import usable_cores

_WARM_UP = 100  # frames
_READINGS = 10  # of the memory


@dataclass(frozen=True)
class Row:
    """`memory_mb` is the resident memory after each tenth of the frames, where it was read."""

    machine: str
    model: str
    input_shape: list[int]
    clip: str
    contestant: str
    frames: int
    frames_per_second: float
    memory_mb: list[float]


def repeated(clip: Path, frames: int, out: Path) -> Path:
    """Its packets are copied, so nothing is encoded anew. It has at least so many frames."""
    with av.open(str(clip)) as source, av.open(str(out), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        packets = [packet for packet in source.demux(video=0) if packet.size]
        length = sum(packet.duration or 0 for packet in packets)
        for turn in range(-(-frames // len(packets))):
            for packet in packets:
                copy = av.Packet(bytes(packet))
                copy.pts = (packet.pts or 0) + turn * length
                copy.dts = (packet.dts or 0) + turn * length
                copy.time_base = packet.time_base
                copy.is_keyframe = packet.is_keyframe
                copy.stream = stream
                target.mux(copy)
    return out


def bare(model: Path, video: Path | None) -> Iterator[None]:
    """It resizes as `watch` does. Without a `video`, the interpreter gets one image over and over."""
    loaded = interpreter.load(model.read_bytes(), usable_cores())
    [given] = loaded.get_input_details()
    _, height, width, _ = given["shape"].tolist()

    def images() -> Iterator[np.ndarray]:
        with av.open(str(video)) as container:
            for frame in container.decode(video=0):
                yield resized_rgb(frame, Size(height, width)).astype(given["dtype"])[None]

    still = np.full(given["shape"], 128, given["dtype"])
    for pixels in images() if video else (still for _ in count()):
        loaded.set_tensor(given["index"], pixels)
        loaded.invoke()
        for output in loaded.get_output_details():
            loaded.get_tensor(output["index"])
        yield


def watched(model: Path, video: Path, frames: int) -> tuple[float, list[float]]:
    """The rate by the command's own times, so that this process can sleep; and the memory."""
    words = "watch", model, "--source", video, "--format", "json"
    memory: list[float] = []
    with tempfile.NamedTemporaryFile() as out, open(out.name, "rb") as reader:
        process = psutil.Popen([sys.executable, "-m", "elastic_keras", *map(str, words)], stdout=out)
        done = 0
        while done < _WARM_UP + frames:
            if process.poll() is not None:
                raise subprocess.CalledProcessError(process.returncode, "watch")
            time.sleep(0.25)
            done += reader.read().count(b"\n")
            if done >= (len(memory) + 1) * frames / _READINGS:
                memory.append(round(process.memory_info().rss / 1e6, 1))
        process.kill()
        process.wait()
        reader.seek(0)
        first, last = islice(reader, _WARM_UP - 1, _WARM_UP + frames, frames)
    start, end = (datetime.fromisoformat(json.loads(line)["time"]) for line in (first, last))
    return frames / (end - start).total_seconds(), memory[:_READINGS]


def _rate(steps: Iterator[None], frames: int) -> float:
    list(islice(steps, _WARM_UP))
    start = time.perf_counter()
    done = len(list(islice(steps, frames)))
    return done / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.watching", description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a .tflite file that export wrote")
    add("clip", type=Path, help="an .mp4 file")
    add("--frames", type=int, default=1000, help="for each timing")
    add("--rounds", type=int, default=3, help="in which the contestants take turns")
    add("--long", type=int, default=50_000, help="frames for the memory; 0 leaves that out")
    add("--out", type=Path, default=RESULTS / "watching.jsonl")
    given = parser.parse_args()
    shape = interpreter.load(given.model.read_bytes(), 1).get_input_details()[0]["shape"][1:3].tolist()
    rates: dict[str, list[float]] = {}

    def record(contestant: str, frames: int, rate: float, memory: list[float]) -> None:
        row = Row(machine(), given.model.name, shape, given.clip.name, contestant, frames, rate, memory)
        with given.out.open("a") as file:
            print(json.dumps(asdict(row)), file=file)
        rates.setdefault(contestant, []).append(rate)

    with tempfile.TemporaryDirectory() as scratch:
        length = max(given.frames, given.long) + 5000  # so that the command is still running when it is read
        video = repeated(given.clip, length, Path(scratch, "long.mp4"))
        for _ in range(given.rounds):
            record("interpreter alone", given.frames, _rate(bare(given.model, None), given.frames), [])
            record("bare loop", given.frames, _rate(bare(given.model, video), given.frames), [])
            record("watch", given.frames, watched(given.model, video, given.frames)[0], [])
        ours = statistics.median(rates["watch"])
        medians = {name: statistics.median(found) for name, found in rates.items()}
        rows = [[name, f"{rate:.0f}", f"{ours / rate:.0%}"] for name, rate in medians.items()]
        console.print_table([["", "Frames a second", "watch keeps"], *rows])
        if given.long:
            rate, memory = watched(given.model, video, given.long)
            record("watch, long", given.long, rate, memory)
            print(f"MB after each tenth of {given.long:,} frames:", *memory)


if __name__ == "__main__":
    main()
