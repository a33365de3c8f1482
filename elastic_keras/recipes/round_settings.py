"""What a round trains with, on one device and on a board."""

import keras

from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.kernels.updates import hasten_vectors
from elastic_keras.recipes.options import Options

LABEL_SMOOTHING = 0.1
PROBE_EXAMPLES = 16
# For Adam. A run of a hundred steps cannot wait for the usual momentum of 0.9 to turn. And biases and
# normalisations' tensors are few and each moves a whole channel, so they take, and repay, larger steps.
_MOMENTUM = 0.7
_VECTOR_FACTOR = 10.0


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
