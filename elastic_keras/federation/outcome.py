"""From the server's last message to an ordinary run. The server makes its own in the same way."""

from dataclasses import replace

from elastic_keras.data.examples import Dataset
from elastic_keras.data.known import KnownImages, by_digest
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.backbone import SharedModel
from elastic_keras.federation.messages import Finish
from elastic_keras.records.scores import Scorecard
from elastic_keras.runs.saving import Outcome


def of(
    backbone: SharedModel, finish: Finish, agreement: Agreement, data: Dataset, test: Scorecard
) -> Outcome:
    """`data` has this machine's photos that the model was trained or tested on. The server's is empty."""
    outline = backbone.network.outline
    return Outcome(
        settings=replace(
            backbone.settings,
            budget=finish.budget,
            balance=finish.balance,
            miss_rate=finish.miss_rate,
            false_alarms=finish.false_alarms,
        ),
        data=replace(data, normal=agreement.normal),
        classifier=backbone.classifier(*finish.head_and_tuning, agreement),
        head=backbone.head_file(finish, agreement),
        training=finish.training,
        conditions=backbone.network.conditions(outline.batch_size),
        tensor_names=[tensor.name for tensor in outline.tensors],
        test=test,
        federation=finish.federation,
        images=KnownImages.of(data).with_earlier(by_digest(finish.trained_on)).with_earlier(backbone.met),
    )
