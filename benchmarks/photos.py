"""Train on 300 photos of 12 megapixels, and on small copies of them, under the same budget."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.commands import command, train
from elastic_keras.data import sources
from elastic_keras.data.splits import thin

_LARGE, _SIDE, _CLASSES, _PER_CLASS = (4000, 3000), 224, 10, 30


def write_photos(dataset: str, folder: Path) -> None:
    """Enlarged images with a sensor's noise, which is what makes a real photo slow to decode."""
    examples = sources.load(dataset, None, _SIDE).train
    examples = thin(examples.subset(np.flatnonzero(examples.labels < _CLASSES)), _PER_CLASS, 0)
    noise = Image.effect_noise(_LARGE, 64).convert("RGB")
    for [index], [pixels] in examples.batches(range(len(examples)), 1):
        small = Image.fromarray(pixels)
        large = Image.blend(small.resize(_LARGE, Image.Resampling.NEAREST), noise, 0.06)
        for name, image in (("small", small), ("large", large)):
            path = folder / name / str(examples.labels[index]) / f"{index}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            image.save(path, quality=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", required=True, help="the images to enlarge")
    parser.add_argument("--budget", type=float, default=60, help="in seconds")
    given = parser.parse_args()
    found = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_photos(given.dataset, folder)
        model = ("--model", "resnet18", "--profile_dir", folder / "profiles")
        command("profile", *model)  # apart, since its memory would hide the difference
        for name in ("small", "large"):
            result = train(
                folder / f"run-{name}", *model, "--dataset", folder / name, "--budget", given.budget
            )
            found[name] = {
                key: result[key] for key in ("train_seconds", "peak_rss_mb", "test_accuracy", "phases")
            }
            found[name]["files_mb"] = sum(path.stat().st_size for path in (folder / name).glob("*/*")) / 2**20
    print(
        json.dumps(
            {**found, "memory_ratio": found["large"]["peak_rss_mb"] / found["small"]["peak_rss_mb"]}, indent=1
        )
    )


if __name__ == "__main__":
    main()
