import weakref
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import anatomy_of, every_layer_as
from keras import layers

from elastic_keras.device import memory
from elastic_keras.graph.trace import ancestors, compiled
from elastic_keras.kernels import update
from elastic_keras.kernels.conv import Conv
from elastic_keras.kernels.layers import geometry, layer_forms
from elastic_keras.kernels.updates import can_fuse, fused_updates, hasten_vectors
from elastic_keras.planning.profiles import CONV_FORMS, PASSES


def random_layers(count):
    """Each with an input. Strides and dilation cannot both exceed 1."""
    rng = np.random.default_rng(0)
    while count:
        size, kernel, step = (tuple(map(int, rng.integers(1, high, 2))) for high in (9, 5, 4))
        depthwise, padding = count % 3 == 0, str(rng.choice(["same", "valid"]))
        step = step[:1] * 2 if depthwise else step
        option = [{}, {"strides": step}, {"dilation_rate": step}][rng.integers(3)]
        reach = (np.array(kernel) - 1) * option.get("dilation_rate", 1)
        if padding == "same" or (reach < size).all():
            count -= 1
            make = layers.DepthwiseConv2D if depthwise else partial(layers.Conv2D, 5)
            yield make(kernel, padding=padding, use_bias=False, **option), tf.random.normal([2, *size, 3])


def test_every_form_equals_the_stock_layer_and_its_gradients():
    tested = set()
    for layer, x in random_layers(200):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x)
        conv, kernel, dy = geometry(layer, tuple(x.shape)), layer.kernel.value, tf.random.normal(y.shape)
        expected = [y, *tape.gradient(y, [x, kernel], dy)]
        for name, operands, answer in zip(
            PASSES, [(x, kernel), (dy, kernel), (x, dy)], expected, strict=True
        ):
            for form in filter(conv.offers, CONV_FORMS[name]):
                found = getattr(conv, name)(form, *operands)
                np.testing.assert_allclose(
                    found, answer, atol=1e-4, err_msg=f"{conv.signature} {name} {form}"
                )
                tested.add((type(conv), name, form))
    assert len(tested) == 2 * 10


def test_forms_are_swapped_in_only_where_they_apply_and_only_for_a_while():
    common = {"padding": "same", "activation": "tanh", "bias_initializer": "random_normal"}
    swapped = [
        layers.Conv2D(4, 3, dilation_rate=2, **common),
        layers.DepthwiseConv2D(3, **common),
    ]
    stock = [layers.Conv2D(4, 3, groups=2), layers.DepthwiseConv2D(3, depth_multiplier=2)]
    model, x = keras.Sequential([keras.Input((7, 7, 4)), *swapped, *stock]), tf.random.normal([4, 7, 7, 4])
    forms = every_layer_as("matmul", anatomy_of(model))
    assert len(forms) == 2

    def run():
        function = tf.function(lambda x: model(x)).get_concrete_function(tf.TensorSpec([None, 7, 7, 4]))
        return function(x), sum(op.type == "MatMul" for op in function.graph.get_operations())

    with layer_forms(model, forms):
        found, products = run()
    expected, stock_products = run()
    assert (products, stock_products) == (1, 0)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["input_gradient", "kernel_gradient"])
def test_a_dilated_stock_gradient_does_not_need_the_forward_op(name):
    conv = Conv((5, 5), (3, 3), 2, 2, (1, 1), "SAME", dilation=(2, 2))
    shapes = [[4, 5, 5, 2], conv.kernel_shape if name == "input_gradient" else [4, 5, 5, 2]]
    graph = (
        tf.function(partial(getattr(conv, name), "stock"))
        .get_concrete_function(*map(tf.TensorSpec, shapes))
        .graph
    )
    assert "Conv2D" not in {op.type for op in ancestors(graph, graph.outputs)}


@pytest.mark.parametrize(
    "make",
    [
        lambda: keras.optimizers.SGD(0.1, momentum=0.9, weight_decay=0.1),
        lambda: keras.optimizers.SGD(
            keras.optimizers.schedules.CosineDecay(0.1, 5), momentum=0.8, nesterov=True
        ),
        lambda: keras.optimizers.Adam(0.1, beta_1=0.8, epsilon=1e-3, global_clipnorm=1.0),
        lambda: keras.optimizers.AdamW(0.1),
    ],
)
def test_fused_updates_equal_stock(make):
    gradients = np.random.default_rng(0).normal(size=(5, 6)).astype("float32")
    (ours, stock), (fused, plain) = [keras.Variable(np.ones(6, "float32")) for _ in "ab"], (make(), make())
    assert can_fuse(fused)
    for gradient in map(tf.constant, gradients):
        with fused_updates(fused):
            fused.apply([gradient], [ours])
        plain.apply([gradient], [stock])
    np.testing.assert_allclose(ours.numpy(), stock.numpy(), atol=1e-5)


@pytest.mark.parametrize("forms", [None, {}])
def test_hastened_vectors_move_as_under_a_stock_optimizer_of_their_own(forms):
    ours, theirs = ([keras.Variable(np.ones(shape, "float32")) for shape in ((2, 3), (3,))] for _ in range(2))
    optimizer, stock = keras.optimizers.Adam(0.01), [keras.optimizers.Adam(rate) for rate in (0.01, 0.1)]
    hasten_vectors(optimizer, 10)
    for _ in range(3):
        found = [tf.random.normal(variable.shape) for variable in ours]
        update(optimizer, found, ours, forms)
        for own, gradient, variable in zip(stock, found, theirs, strict=True):
            own.apply([gradient], [variable])
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)


def test_a_discarded_trace_is_freed():
    model = keras.Sequential([keras.Input((4, 4, 2)), layers.Conv2D(2, 3)])
    forms = every_layer_as("matmul", anatomy_of(model))

    def forward(x):
        with layer_forms(model, forms):
            return model(x)

    graph = weakref.ref(compiled(forward).get_concrete_function(tf.TensorSpec([4, 4, 4, 2])).graph)
    memory.release()
    assert graph() is None
