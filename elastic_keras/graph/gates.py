"""Switch parts of a traced backward pass on and off at run time, so that one trace serves every selection.

TensorFlow's executor skips whatever depends on the untaken side of a Switch. Each backward op is made to
depend on a switch that is open when some wanted gradient needs that op.
"""

import numpy as np
import tensorflow as tf

from elastic_keras.graph.trace import ancestors, needed_by, parents

_CONTROL_FLOW = ("While", "If", "Case")


def gated(gradients: list[tf.Tensor], wanted: tf.Tensor, forward_ops: int) -> list[tf.Tensor]:
    """Gradient i where `wanted[i]` is true, and else an empty tensor that took no work.

    Call it while tracing. The graph's first `forward_ops` ops are left alone.
    """
    graph = gradients[0].graph
    # Differentiating a loop gives its forward op new inputs, which must run whatever is wanted.
    made_first = [y for op in graph.get_operations()[:forward_ops] for y in op.outputs[:1]]
    forward = {op.name for op in ancestors(graph, made_first)}
    gradients = [tf.identity(gradient) for gradient in gradients]  # two tensors may share one gradient op
    ops = [op for op in ancestors(graph, gradients) if op.name not in forward and op.type != "Const"]

    always = 1 << len(gradients)
    # Stateful ops are chained to one another, so skipping one would skip all that follow it. Loops and
    # branches are rewritten into switches of their own.
    ends = [(op, always) for op in ops if op.op_def.is_stateful or op.type.endswith(_CONTROL_FLOW)]
    needs = needed_by(ops, ends + [(gradient.op, 1 << i) for i, gradient in enumerate(gradients)])

    groups = sorted({bits for bits in needs.values() if not bits & always})
    members = np.array([[bool(bits >> i & 1) for i in range(len(gradients))] for bits in groups])
    flags = tf.unstack(tf.reduce_any(members & wanted, axis=1))
    flag_of = dict(zip(groups, flags, strict=True))
    opened = {
        bits: tf.identity(tf.raw_ops.Switch(data=flag, pred=flag).output_true).op
        for bits, flag in flag_of.items()
    }
    for op in ops:
        bits = needs[op.name]
        if bits in opened and all(needs.get(parent.name) != bits for parent in parents(op)):
            op._add_control_input(opened[bits])

    results = []
    for position, gradient in enumerate(gradients):
        empty = tf.constant([], gradient.dtype)
        nothing = tf.raw_ops.Switch(data=empty, pred=flag_of[1 << position]).output_false
        results.append(tf.raw_ops.Merge(inputs=[gradient, nothing]).output)
    return results
