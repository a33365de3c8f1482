"""From the server's last message to an ordinary run. The server makes its own in the same way."""

from dataclasses import replace

import keras
import numpy as np

from elastic_keras.data.examples import Dataset
from elastic_keras.data.known import KnownImages, by_digest
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.backbone import Backbone
from elastic_keras.federation.messages import Finish, LastLayer
from elastic_keras.federation.wire import ANY_FINITE, Refusal, at_most, checked
from elastic_keras.heads import unknown
from elastic_keras.heads.evidence import Evidence
from elastic_keras.heads.logistic import Linear
from elastic_keras.heads.scaling import width_of
from elastic_keras.heads.sums import HASHED_WIDTH
from elastic_keras.records.scores import Scorecard
from elastic_keras.runs.kept import Kept
from elastic_keras.runs.saving import Outcome


def classifier(backbone: Backbone, layer: LastLayer, agreement: Agreement) -> keras.Model:
    if len(layer.depth_weights) != len(backbone.taps.depths) or not any(layer.depth_weights):
        raise Refusal("its weights are not those of the model's depths")
    kernel = checked(layer.kernel, "kernel", (backbone.width, agreement.outputs), ANY_FINITE)
    bias = checked(layer.bias, "bias", (agreement.outputs,), ANY_FINITE)
    head = Linear(kernel, bias).then(*agreement.task.units)
    return backbone.taps.classifier(np.flatnonzero(layer.depth_weights).tolist(), head.kernel, head.bias)


def _stored_head(backbone: Backbone, finish: Finish, agreement: Agreement, data: Dataset) -> Kept:
    """It has the sums, and no image's features."""
    head = finish.head
    weights = np.array(head.layer.depth_weights)
    widths = [backbone.taps.widths[depth] for depth in np.flatnonzero(weights)]
    width = width_of(widths)
    outputs = agreement.outputs
    size = at_most(head.sums.products.size // outputs, "number of sums", HASHED_WIDTH + 1)
    shapes = {"squares": (size * (size + 1) // 2,), "products": (size, outputs), "calibration": (2, outputs)}
    shapes |= {"mean": (width,), "factor": (width,)}
    totals = {
        name: checked(getattr(head.sums, name), name, shape, ANY_FINITE) for name, shape in shapes.items()
    }
    if head.novelty:
        checked(head.novelty.mean, "mean", (width,), ANY_FINITE)
        checked(head.novelty.factor, "factor", (width,), ANY_FINITE)
        checked(head.novelty.directions, "directions", (width, min(backbone.width, unknown.DIRECTIONS)))
    codes, zeros, no_names = np.empty((0, width), np.uint8), np.zeros(width, np.float32), np.empty(0, str)
    return Kept(
        Evidence(
            widths,
            weights[weights > 0].tolist(),
            head.penalty,
            codes,
            zeros,
            zeros,
            {**totals, "count": head.sums.examples},
        ),
        head.novelty,
        data.train.labels[:0],
        no_names,
        no_names,
        0,
        agreement.checked_counts(head.counts, head.sums.examples).tolist(),
        agreement.class_weights.tolist(),
        finish.cross_validated,
        [np.asarray(part).tolist() for part in agreement.task.units],
    )


def of(backbone: Backbone, finish: Finish, agreement: Agreement, data: Dataset, test: Scorecard) -> Outcome:
    """`data` has this machine's photos that the model was trained or tested on. The server's is empty."""
    return Outcome(
        settings=replace(backbone.settings, budget=finish.budget, balance=finish.balance),
        data=data,
        model=classifier(backbone, finish.head.layer, agreement),
        head=_stored_head(backbone, finish, agreement, data),
        training=finish.training,
        conditions=backbone.profiler.conditions(backbone.anatomy),
        tensor_names=[tensor.path for tensor in backbone.anatomy.tensors],
        test=test,
        federation=finish.federation,
        images=KnownImages.of(data).with_earlier(by_digest(finish.trained_on)),
    )
