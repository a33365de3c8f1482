"""Train and test one of anomalib's models. It runs in anomalib's own environment, so it imports none of ours.

It gets the least work that gives each test image a score: no validation, no pictures and no pixel metrics.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

# Picking its patches is nearly all PatchCore's time, and its default of 10% takes ten times as long.
_SETTINGS = {"Patchcore": {"coreset_sampling_ratio": 0.01}}


def main(out: str, name: str, data: str) -> None:
    import torch
    from anomalib import models
    from anomalib.data import Folder
    from anomalib.engine import Engine
    from sklearn.metrics import roc_auc_score

    torch.manual_seed(0)
    faults = [
        f"test/{folder.name}" for folder in sorted(Path(data, "test").iterdir()) if folder.name != "good"
    ]
    images = Folder(
        name="parts",
        root=data,
        normal_dir="train/good",
        normal_test_dir="test/good",
        abnormal_dir=faults,
        val_split_mode="same_as_test",
        num_workers=0,
    )
    model = getattr(models, name)(
        backbone="resnet18",
        post_processor=False,
        evaluator=False,
        visualizer=False,
        **_SETTINGS.get(name, {}),
    )
    with tempfile.TemporaryDirectory() as scratch:
        engine = Engine(
            accelerator="cpu", default_root_dir=scratch, limit_val_batches=0, enable_progress_bar=False
        )
        start = time.perf_counter()
        engine.fit(model, datamodule=images)
        seconds = time.perf_counter() - start
    model.eval()
    scores = []
    labels = []
    with torch.no_grad():
        for batch in images.test_dataloader():
            scores += model(batch.image).pred_score.flatten().tolist()
            labels += batch.gt_label.tolist()
    measures = {
        "model": "resnet18",
        "train_examples": len(images.train_data),
        "test_examples": len(labels),
        "train_seconds": seconds,
        "test_auroc": roc_auc_score(labels, scores),
    }
    Path(out).write_text(json.dumps(measures))


if __name__ == "__main__":
    main(*sys.argv[1:])
