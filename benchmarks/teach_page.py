"""How quickly teach's page answers, in a real browser on the same machine.

    python -m benchmarks.teach_page EUROSAT

With 1,000 photos passed, it times a label from the key to the painted page of the model that has learnt it.
With 10,000 that are new, it times the command's start to the first photos, and the pass that follows.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from random import Random

from PIL import Image
from playwright.sync_api import Browser, Page

from benchmarks.browser import chromium, teaching
from benchmarks.rows import RESULTS, Case, Ledger, Measures, machine
from elastic_keras.common import console

_TIMED_LABELS = 20
_PATIENCE_MS = 3_600_000
_UNTIL = """async (what) => {
  const api = await import("/page/api.js");
  const start = performance.now();
  const before = api.state;
  const conditions = {
    guessing: (state) => state.has_model,
    passed: (state) => state.has_model && state.is_current && !state.due,
    learnt: (state) => state.is_current && state.unlabelled < before.unlabelled,
  };
  const enter = new KeyboardEvent("keydown", { key: "Enter", bubbles: true });
  if (what === "learnt") document.body.dispatchEvent(enter);
  await new Promise((done) => {
    api.onState((state) => conditions[what](state) && done());
    api.redraw();
  });
  await Promise.all([...document.querySelectorAll("#next .frame img[src]")].map((image) => image.decode()));
  await new Promise(requestAnimationFrame);
  return (performance.now() - start) / 1000;
}"""


def _fill(folder: Path, data: Path, count: int, labelled: int) -> Path:
    """So many lie in their classes' folders. Quarter turns make up for the images that the set lacks."""
    files = sorted(data.glob("*/*/*.jpg"))
    Random(0).shuffle(files)
    for number in range(count):
        turns, index = divmod(number, len(files))
        place = folder / (files[index].parent.name if number < labelled else "unsorted")
        place.mkdir(parents=True, exist_ok=True)
        Image.open(files[index]).rotate(90 * turns).save(place / f"{number}.jpg", quality=95)
    return folder


def _opened(browser: Browser, address: str) -> Page:
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    page.goto(address)
    page.locator(".tile img").first.evaluate("(image) => image.decode()", timeout=_PATIENCE_MS)
    return page


def labels(browser: Browser, folder: Path) -> Measures:
    with teaching(folder) as server, _opened(browser, server.address) as page:
        page.evaluate(_UNTIL, "passed")
        page.get_by_role("button", name="Label next").click()
        return Measures(
            label_seconds=[round(page.evaluate(_UNTIL, "learnt"), 4) for _ in range(_TIMED_LABELS)]
        )


def opening(browser: Browser, folder: Path) -> Measures:
    start = time.perf_counter()
    with teaching(folder) as server:
        phases = {"address printed": time.perf_counter() - start}
        with _opened(browser, server.address) as page:
            opened = time.perf_counter() - start
            for what in ("guessing", "passed"):
                page.evaluate(_UNTIL, what)
                phases[what] = time.perf_counter() - start
    return Measures(opening_seconds=opened, phases=phases)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("dataset", type=Path, help="with a train and a test folder of classes")
    add("--few", type=int, default=1000, help="photos for timing a label (default: %(default)s)")
    add("--many", type=int, default=10_000, help="photos for timing the opening (default: %(default)s)")
    add("--rows", type=Path, default=RESULTS / f"teach-{machine()}.jsonl", help="gets the raw rows")
    given = parser.parse_args()

    ledger = Ledger(given.rows)
    table = []
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        for labelled in (given.few // 10, given.few - 2 * _TIMED_LABELS):
            found = labels(browser, _fill(Path(scratch, str(labelled)), given.dataset, given.few, labelled))
            variant = f"{labelled} of {given.few} labelled"
            ledger.add(Case("teach", given.dataset.name, "label", variant), found)
            seconds = found.label_seconds
            table.append(
                [
                    f"A label, {variant}",
                    f"median {statistics.median(seconds):.3f} s, most {max(seconds):.3f} s",
                ]
            )
        found = opening(browser, _fill(Path(scratch, "many"), given.dataset, given.many, given.many // 100))
        ledger.add(Case("teach", given.dataset.name, "opening", f"{given.many} photos"), found)
        times = {"first photos": found.opening_seconds, **found.phases}
        table += [
            [f"{given.many} photos, {name}", f"{times[name]:.1f} s"]
            for name in sorted(times, key=times.__getitem__)
        ]
    console.print_table(table)


if __name__ == "__main__":
    main()
