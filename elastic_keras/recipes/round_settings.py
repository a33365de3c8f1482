"""What a round trains with, on one device and on a board."""

import math

import keras

from elastic_keras.backbones.records import Record
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.kernels.updates import hasten_vectors
from elastic_keras.recipes.options import Options

HELD_OUT = 0.2  # of the examples, to judge a trained backbone
LABEL_SMOOTHING = 0.1
PROBE_EXAMPLES = 16
# For Adam. A run of a hundred steps cannot wait for the usual momentum of 0.9 to turn. And biases and
# normalisations' tensors are few and each moves a whole channel, so they take, and repay, larger steps.
_MOMENTUM = 0.7
_VECTOR_FACTOR = 10.0


def round_rate(options: Options, record: Record, batch_size: int) -> float:
    """The peak rate. A record's are for a batch of 32."""
    usual = 8 * record.sgd_rate if options.optimizer == "sgd" else record.adam_rate
    return options.learning_rate or usual * math.sqrt(batch_size / 32)


def round_optimizer(options: Options) -> keras.Optimizer:
    """Its rate is left for a schedule to set."""
    decay = options.weight_decay or None
    if options.optimizer == "sgd":
        return keras.optimizers.SGD(0.0, momentum=0.9, weight_decay=decay)
    optimizer = keras.optimizers.Adam(0.0, _MOMENTUM, weight_decay=decay)
    hasten_vectors(optimizer, 1.0 if options.learning_rate else _VECTOR_FACTOR)
    return optimizer


def probes_eagerly(anatomy: Anatomy) -> bool:
    """One short batch does not repay a trace. Untraced, an example needs about twice the memory."""
    return anatomy.batch_size >= 2 * PROBE_EXAMPLES
