"""Make a network of a Keras model. This needs no data."""

import math
from dataclasses import replace
from functools import partial

import keras
import tensorflow as tf

from elastic_keras.backbones.records import UNKNOWN_WEIGHTS, Record
from elastic_keras.device import memory
from elastic_keras.graph.anatomy import dissect
from elastic_keras.networks.in_keras import KerasNetwork
from elastic_keras.profiling.profiler import Profiler, default_xla
from elastic_keras.profiling.steps import inference
from elastic_keras.profiling.timing import made_up_batch, seconds_of
from elastic_keras.recipes.options import Options
from elastic_keras.recipes.problem import SMALLER


def examine(
    model: keras.Model, example: tf.TensorSpec, options: Options, record: Record = UNKNOWN_WEIGHTS
) -> KerasNetwork:
    """`example` describes one input, without a batch axis."""
    size = options.training_batch_size(math.prod(example.shape))
    batch = tf.TensorSpec([size, *example.shape], example.dtype)
    anatomy = dissect(model, batch)
    memory.refuse_hopeless(anatomy.footprint.forward, "One batch", SMALLER)
    xla = default_xla(model)
    if xla:  # every trace is then compiled too, which takes far longer
        first_call = seconds_of(partial(inference(model, None, xla), made_up_batch(batch)))
        anatomy = replace(anatomy, trace_seconds=max(anatomy.trace_seconds, first_call))
    profiler = Profiler(options.profile_dir, options.device_name, xla, options.kernels, options.memory_limit)
    return KerasNetwork(anatomy, profiler, record)
