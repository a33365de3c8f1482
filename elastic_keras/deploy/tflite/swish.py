"""Spell a hard swish out as its input times a gate, which a 1x1 depthwise convolution computes.

That convolution can undo any scaling of the input's channels, so they can be evened out like a ReLU's.
Coral and TFLite Micro also have all these operators.
"""

import numpy as np
from tensorflow.lite.python import schema_py_generated as schema

from elastic_keras.deploy.tflite.graph import Graph, options

SHUT = -3.0
"""The gate is zero from here down."""
_OPEN = 6.0  # what ReLU6 gives at most


def spell_out(graph: Graph) -> list[int]:
    """Returns the tensors that nothing else reads, and whose values below `SHUT` therefore do not matter."""
    gated = []
    for swish in [operator for operator in graph.operators if graph.kind(operator) == "HARD_SWISH"]:
        source = int(swish.inputs[0])
        graph.operators.remove(swish)
        is_read = any(source in operator.inputs for operator in graph.operators)
        if not (is_read or source in graph.outputs.values()):
            gated.append(source)
        graph.add_operator("MUL", [source, _gate(graph, source)], int(swish.outputs[0]), options("Mul"))
    return gated


def _gate(graph: Graph, source: int) -> int:
    shape = graph.shape(source)
    bias = graph.add_constant(np.full(shape[-1], -SHUT, np.float32))
    clipped = graph.add_tensor(shape, np.float32)
    relu6 = schema.ActivationFunctionType.RELU6
    if len(shape) == 4:
        kernel = graph.add_constant(np.ones((1, 1, 1, shape[-1]), np.float32))
        how = options(
            "DepthwiseConv2D", strideW=1, strideH=1, depthMultiplier=1, fusedActivationFunction=relu6
        )
        graph.add_operator("DEPTHWISE_CONV_2D", [source, kernel, bias], clipped, how)
    else:  # a dense layer's outputs, which are not evened out
        graph.add_operator("ADD", [source, bias], clipped, options("Add", fusedActivationFunction=relu6))
    gate = graph.add_tensor(shape, np.float32)
    factor = graph.add_constant(np.full(1, 1 / _OPEN, np.float32))
    graph.add_operator("MUL", [clipped, factor], gate, options("Mul"))
    return gate
