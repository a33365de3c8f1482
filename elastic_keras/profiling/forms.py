"""Time the forms of each distinct layer shape and keep the fastest."""

from functools import partial

import tensorflow as tf

from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.kernels.conv import Conv
from elastic_keras.kernels.layers import geometry
from elastic_keras.planning.profiles import CONV_FORMS, Forms
from elastic_keras.profiling.timing import interleaved, noise

# Another form must take at most this share of stock's time, so that noise alone does not displace stock.
_MARGIN = 0.9
# The matmul form writes out every patch. Past this many values that costs too much memory for a board.
_MAX_PATCH_VALUES = 8_000_000


def choose_forms(anatomy: Anatomy) -> Forms:
    batches = {geometry(layer, shape): shape[0] for layer, shape in anatomy.layer_inputs}
    choices = {conv.signature: _fastest(conv, batch) for conv, batch in batches.items() if conv is not None}
    return {signature: choice for signature, choice in choices.items() if set(choice.values()) != {"stock"}}


def _fastest(conv: Conv, batch: int) -> dict[str, str]:
    x = noise([batch, *conv.input_shape])
    dy = noise([batch, *conv.output_shape])
    kernel = noise(conv.kernel_shape)
    operands = {"forward": (x, kernel), "input_gradient": (dy, kernel), "kernel_gradient": (x, dy)}
    too_large = batch * conv.patch_values > _MAX_PATCH_VALUES

    choice = {}
    for name, known in CONV_FORMS.items():
        forms = [form for form in known if conv.offers(form) and not (form == "matmul" and too_large)]
        works = [
            partial(tf.function(partial(getattr(conv, name), form), autograph=False), *operands[name])
            for form in forms
        ]
        if len(forms) == 1:
            choice[name] = forms[0]
            continue
        best = [min(times) for times in interleaved(works, rounds=2, fill_seconds=0.02)]
        best[0] *= _MARGIN
        choice[name] = forms[best.index(min(best))]
    return choice
