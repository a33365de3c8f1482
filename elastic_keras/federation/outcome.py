"""From the server's last message to an ordinary run. The server makes its own in the same way."""

from dataclasses import replace

from elastic_keras.data.examples import Dataset
from elastic_keras.data.known import KnownImages, by_digest
from elastic_keras.features.classifier import Classifier
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.backbone import Backbone
from elastic_keras.federation.messages import Finish
from elastic_keras.federation.sent_head import check_linear, check_tuning
from elastic_keras.heads.linear import Linear
from elastic_keras.heads.tuning import Tuning
from elastic_keras.records.scores import Scorecard
from elastic_keras.runs.saving import Outcome


def classifier(backbone: Backbone, head: Linear, tuning: Tuning, agreement: Agreement) -> Classifier:
    check_tuning(tuning, len(backbone.taps.depths))
    check_linear(head, backbone.width, agreement.outputs)
    return backbone.extractor().classifier(head.then(*agreement.task.units), tuning)


def of(backbone: Backbone, finish: Finish, agreement: Agreement, data: Dataset, test: Scorecard) -> Outcome:
    """`data` has this machine's photos that the model was trained or tested on. The server's is empty."""
    return Outcome(
        settings=replace(backbone.settings, budget=finish.budget, balance=finish.balance),
        data=data,
        classifier=classifier(backbone, finish.head.linear, finish.head.tuning, agreement),
        head=finish.head.as_file(backbone.taps.widths, agreement),
        training=finish.training,
        conditions=backbone.profiler.conditions(backbone.anatomy),
        tensor_names=[tensor.path for tensor in backbone.anatomy.tensors],
        test=test,
        federation=finish.federation,
        images=KnownImages.of(data).with_earlier(by_digest(finish.trained_on)).with_earlier(backbone.met),
    )
