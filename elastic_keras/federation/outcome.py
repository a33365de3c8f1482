"""From the server's last message to an ordinary run folder. The server makes its own the same way."""

from dataclasses import asdict, dataclass
from typing import Any

import keras
import numpy as np

from elastic_keras.data.decode import RESIZE_METHOD
from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.backbone import Backbone
from elastic_keras.federation.messages import MOST_EXAMPLES, Fields, Message, Refusal
from elastic_keras.federation.shared_head import SharedHead
from elastic_keras.heads import unknown
from elastic_keras.heads.evidence import Evidence
from elastic_keras.heads.logistic import Linear
from elastic_keras.heads.scaling import width_of
from elastic_keras.heads.sums import HASHED_WIDTH
from elastic_keras.heads.unknown import Novelty
from elastic_keras.recipes.state import Result
from elastic_keras.runs import saving
from elastic_keras.runs.folder import Outputs
from elastic_keras.runs.kept import Kept

_ANY = 1e30


@dataclass(frozen=True)
class Summary:
    """What the server knows of the run. `settings` are those of its flags that the boards followed."""

    result: Result
    federation: dict[str, Any]
    settings: dict[str, Any]
    cross_validated: list[float | None]

    @classmethod
    def read(cls, message: Message) -> "Summary":
        try:
            return cls(
                **{**message.fields["summary"], "result": Result(**message.fields["summary"]["result"])}
            )
        except (KeyError, TypeError) as error:
            raise Refusal("its summary is from another release of elastic-keras") from error


def weights_in(request: Message) -> Message:
    fields = request.fields.items()
    return Message({key: value for key, value in fields if key.startswith(("tensor-", "exit-", "moments"))})


def model_fields(head: SharedHead) -> Fields:
    return {"kernel": head.kernel, "bias": head.bias, "depth weights": np.array(head.tuning.weights)}


def last_fields(head: SharedHead, summary: Summary) -> Fields:
    totals = {f"totals {name}": value for name, value in head.totals.items()}
    familiar = {
        f"familiar {name}": value for name, value in (vars(head.familiar) if head.familiar else {}).items()
    }
    more = {"penalty": head.tuning.penalty, "final counts": head.counts, "summary": asdict(summary)}
    return {**model_fields(head), **totals, **familiar, **more}


def _depth_weights(backbone: Backbone, message: Message) -> np.ndarray:
    return message.array("depth weights", (len(backbone.taps.depths),), 1)


def classifier(backbone: Backbone, message: Message, agreement: Agreement) -> keras.Model:
    kernel = message.array("kernel", (backbone.width, agreement.outputs), _ANY)
    head = Linear(kernel, message.array("bias", (agreement.outputs,), _ANY)).then(*agreement.task.units)
    depths = np.flatnonzero(_depth_weights(backbone, message)).tolist()
    return backbone.taps.classifier(depths, head.kernel, head.bias)


def _kept(backbone: Backbone, message: Message, summary: Summary, none: Examples) -> Kept:
    """It has the sums, and no image's features."""
    agreement, weights = Agreement.read(message), _depth_weights(backbone, message)
    widths = [backbone.taps.widths[depth] for depth in np.flatnonzero(weights)]
    width, size, outputs = (
        width_of(widths),
        message.rows("totals products", HASHED_WIDTH + 1),
        agreement.outputs,
    )
    shapes = {"squares": (size * (size + 1) // 2,), "products": (size, outputs), "calibration": (2, outputs)}
    shapes |= {"mean": (width,), "factor": (width,)}
    totals: Fields = {name: message.array(f"totals {name}", shape, _ANY) for name, shape in shapes.items()}
    totals["count"] = message.count("totals count", 1, MOST_EXAMPLES**2)
    familiar = None
    if "familiar mean" in message:
        familiar = Novelty(
            message.array("familiar mean", (width,), _ANY),
            message.array("familiar factor", (width,), _ANY),
            message.array("familiar directions", (width, min(backbone.width, unknown.DIRECTIONS))),
            message.number("familiar least_probability", 1),
        )
    codes, zeros, no_names = np.empty((0, width), np.uint8), np.zeros(width, np.float32), np.empty(0, str)
    return Kept(
        Evidence(
            widths, weights[weights > 0].tolist(), message.number("penalty"), codes, zeros, zeros, totals
        ),
        familiar,
        none.labels,
        no_names,
        no_names,
        0,
        message.array("final counts", (outputs,), _ANY).tolist(),
        agreement.class_weights.tolist(),
        summary.cross_validated,
        [np.asarray(part).tolist() for part in agreement.task.units],
    )


def save(
    backbone: Backbone,
    model: keras.Model,
    message: Message,
    summary: Summary,
    tested: dict[str, Any],
    data: Dataset,
    outputs: Outputs,
) -> dict[str, Any]:
    """Returns the content of result.json, less its telemetry and warnings. The server's `data` is empty."""
    settings, result = backbone.settings, summary.result
    saving.save(model, _kept(backbone, message, summary, data.train.subset(np.empty(0, int))), outputs)
    last = {"seconds": result.train_seconds, "test_accuracy": tested["test_accuracy"]}
    more = {"num_classes": len(data.class_names), "resize": RESIZE_METHOD}
    return {
        **tested,
        **saving.facts(settings, data, None, outputs.folder),
        "settings": {
            **settings.recorded(),
            **{key: summary.settings.get(key) for key in ("budget", "balance")},
            **more,
        },
        "conditions": asdict(backbone.profiler.conditions(backbone.anatomy)),
        "tensor_names": [tensor.path for tensor in backbone.anatomy.tensors],
        **asdict(result),
        "history": [*result.history, *[last] * (data.task == "multiclass")],
        **dict.fromkeys(("plan", "latency_seconds", "update")),
        "candidates": [],
        "doubted": [],
        "federation": summary.federation,
    }
