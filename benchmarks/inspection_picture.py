"""Draw the guide's picture: a model that has seen only healthy leaves shows where others are diseased.

    python -m benchmarks.inspection_picture COFFEE_LEAF

The data needs a train and a test folder, each with the class 'health'. Of each class's test images that get
the right verdict, the picture has the one with the median score.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont, ImageOps

import elastic_keras as ek
from elastic_keras import cli
from elastic_keras.deploy.predictor import Predictor

_GOOD = "health"
_EVERY = 5  # of the test images, one in so many is scored
_SIDE = 200
_GAP = 8
_CAPTION = 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--out", type=Path, default=Path("docs/figures/inspection.jpg"))
    given = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        cli.main(["train", "--dataset", str(given.dataset / "train" / _GOOD), "--out", str(run)])
        model = ek.load(run)
        folders = sorted((given.dataset / "test").iterdir(), key=lambda path: (path.name != _GOOD, path.name))
        typical = [_typical(model, folder) for folder in folders]
        _sheet(model.predict(typical, maps=Path(scratch, "maps"))).save(given.out, quality=85)


def _typical(model: Predictor, folder: Path) -> str:
    answers = model.predict(sorted(folder.iterdir())[::_EVERY])
    right = [answer for answer in answers if answer["fault"] == (folder.name != _GOOD)]
    print(f"{folder.name}: {len(right)} of {len(answers)} get the right verdict.")
    return sorted(right, key=lambda answer: answer["fault_score"])[len(right) // 2]["file"]


def _sheet(answers: list[dict[str, Any]]) -> Image.Image:
    """A column for each image: the photo, its map and its verdict."""
    step = _SIDE + _GAP
    sheet = Image.new("RGB", (len(answers) * step - _GAP, 2 * step + _CAPTION), "white")
    pen = ImageDraw.Draw(sheet)
    for column, answer in enumerate(answers):
        for row, field in enumerate(("file", "map")):
            with Image.open(answer[field]) as image:
                sheet.paste(ImageOps.fit(image, (_SIDE, _SIDE)), (column * step, row * step))
        verdict = f"{'FAULT' if answer['fault'] else 'good'}, score {answer['fault_score']:.1f}"
        middle = (column * step + _SIDE / 2, 2 * step + _CAPTION / 3)
        pen.text(middle, verdict, "black", ImageFont.load_default(18), anchor="mm")
    return sheet


if __name__ == "__main__":
    main()
