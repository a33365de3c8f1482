"""Targets for a model in service: other tasks, updates, unknown inputs, wrong labels and the backbone."""

import csv
import shutil
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.arena import Arena, Row
from benchmarks.commands import command, printed, train
from benchmarks.contest import fast
from benchmarks.tasks import COFFEE, EUROSAT, PET, RACED, SIGNS, Task
from elastic_keras.data.examples import Examples
from elastic_keras.runs.results import DOUBTS, read_result

_AUTO_BUDGET = 40
# On Zen 3, the next sizes up would leave that budget no margin.
_FIXED = (("resnet50", 128), ("dinov2_small", 96))


def other_tasks(arena: Arena) -> Row:
    """Whole coffee leaves at 128 px. Stock Keras takes the rate tuned on patches of the same leaves."""
    found = {}
    for table, task in (("diseases", "multilabel"), ("severity", "regression")):
        flags = {"dataset": arena.folders.data_dir / "coffee_multilabel" / f"{table}.csv", "task": task}
        flags.update(model="resnet50", input_size=128)
        ours = arena.ours(f"{table}-ours", profile_dir=arena.folders.work / "no-profiles", **flags)
        rate, onednn = arena.rate(COFFEE, "resnet50", "full"), arena.onednn(COFFEE, "resnet50")
        stock = arena.stock(f"{table}-stock", "full", onednn, learning_rate=rate, **flags)
        found[table] = {
            "speed_up": stock["train_seconds"] / ours["train_seconds"],
            "ours": ours,
            "stock": stock,
        }
    return found


def _only(examples: Examples | None, wanted: range | list[int]) -> Examples:
    assert examples is not None
    return examples.subset(np.flatnonzero(np.isin(examples.labels, wanted)))


def update(arena: Arena) -> Row:
    """Five of the sign digits, and then the other five without the first ones' photos."""

    def measure() -> Row:
        data = arena.folders.whole(SIGNS)
        first, second = (
            arena.folders.link(
                f"signs-{n}", data.class_names, {k: _only(v, range(n, n + 5)) for k, v in data.splits.items()}
            )
            for n in (0, 5)
        )
        with tempfile.TemporaryDirectory() as scratch:
            old, new = Path(scratch, "old"), Path(scratch, "new")
            train(old, "--dataset", first, "--input_size", SIGNS.side)
            shutil.rmtree(first)
            command("update", old, "--dataset", second, "--out", new)
            scores = printed("evaluate", new, "--dataset", arena.folders.final(SIGNS), "--out", scratch)
            kept = (new / "head.npz").stat().st_size / 1e6
            return {
                "accuracy": scores["accuracy"],
                "seconds": read_result(new)["train_seconds"],
                "kept_mb": kept,
            }

    return {**arena.once("update", measure), "at_once": fast(arena, SIGNS, "resnet50", 0)["test_accuracy"]}


def unknown(arena: Arena) -> Row:
    """Calibration; the share of own test images and of pets that are marked; and the first class left out."""
    from sklearn.metrics import roc_auc_score

    def marks(run: Path, folder: Path) -> tuple[list[str], np.ndarray]:
        rows = printed("predict", run, folder)["predictions"]
        return [Path(row["file"]).parent.name for row in rows], np.array(
            [row["unknown_score"] for row in rows]
        )

    def measure(task: Task) -> Row:
        data, test = arena.folders.whole(task), arena.folders.final(task) / "test"
        few = arena.folders.thinned(task, 1, 60) / "test"
        assert data.test is not None
        with tempfile.TemporaryDirectory() as scratch:
            whole, part = Path(scratch, "whole"), Path(scratch, "part")
            train(whole, "--dataset", arena.folders.thinned(task, None, 1), "--input_size", task.side)
            own = printed("evaluate", whole, "--dataset", test, "--out", scratch)
            others = range(1, len(data.class_names))
            parts = {
                "train": _only(data.train, others),
                "test": _only(data.test, others).subset(np.arange(1)),
            }
            train(
                part,
                "--dataset",
                arena.folders.link(f"{task.name}-less-one", data.class_names, parts),
                "--input_size",
                task.side,
            )
            names, scores = marks(part, few)
            left_out = np.array(names) == data.class_names[0]
            return {
                **{name: own[name] for name in ("accuracy", "calibration_error", "unknown_share")},
                "pets_marked": float(
                    np.mean(marks(whole, arena.folders.thinned(PET, 1, 10) / "test")[1] >= 1)
                ),
                "left_out": data.class_names[0],
                "left_out_auroc": float(roc_auc_score(left_out, scores)),
                "left_out_marked": float(np.mean(scores[left_out] >= 1)),
            }

    return {
        task.name: arena.once(f"unknown-{task.name}", partial(measure, task))
        for task in (EUROSAT, SIGNS, COFFEE)
    }


def wrong_labels(arena: Arena) -> Row:
    """A twentieth of EuroSAT's training labels are changed at random."""

    def measure() -> Row:
        data, rng = arena.folders.whole(EUROSAT), np.random.default_rng(0)
        labels, classes = data.train.labels.copy(), len(data.class_names)
        changed = rng.choice(len(labels), len(labels) // 20, replace=False)
        labels[changed] = (labels[changed] + rng.integers(1, classes, len(changed))) % classes
        parts = {"train": replace(data.train, labels=labels), "test": _only(data.test, [0, 1])}
        with tempfile.TemporaryDirectory() as scratch:
            train(
                Path(scratch),
                "--dataset",
                arena.folders.link("wrong-labels", data.class_names, parts),
                "--input_size",
                EUROSAT.side,
            )
            rows = list(csv.DictReader(Path(scratch, DOUBTS).read_text("utf-8-sig").splitlines()))
            doubted = {Path(row["path"]).resolve() for row in rows[: len(labels) // 10]}
        return {"found": float(np.mean([Path(data.train.names[i]).resolve() in doubted for i in changed]))}

    return arena.once("wrong-labels", measure)


def dinov2(arena: Arena) -> Row:
    return arena.ours("pet-dinov2", dataset=arena.folders.data_dir / PET.folder, model="dinov2_small")


def auto(arena: Arena) -> Row:
    """The race, against one pass of fixed choices."""
    found = {}
    for task in RACED:
        flags = {"dataset": arena.folders.final(task), "profile_dir": arena.folders.work / "no-profiles"}
        chosen = arena.ours(
            f"auto-{task.name}", model="auto", input_size="auto", budget=_AUTO_BUDGET, **flags
        )
        fixed = {
            f"{m} {side}": arena.ours(f"fixed-{task.name}-{m}-{side}", model=m, input_size=side, **flags)
            for m, side in _FIXED
        }
        fixed[f"resnet50 {task.side}"] = fast(arena, task, "resnet50", 0)
        best = max(row["test_accuracy"] for row in fixed.values() if row["train_seconds"] <= _AUTO_BUDGET)
        found[task.name] = {"behind": best - chosen["test_accuracy"], "auto": chosen, "fixed": fixed}
    return found


PARTS = {f.__name__: f for f in (other_tasks, update, unknown, wrong_labels, dinov2, auto)}
