import keras
import numpy as np
import pytest
import tensorflow as tf

from elastic_keras.kernels.conv import Conv, conv_forms
from elastic_keras.kernels.updates import can_fuse, fused_updates
from elastic_keras.profiles import CONV_FORMS, PASSES


def random_convs(count):
    rng = np.random.default_rng(0)
    while count:
        size, kernel, step = (tuple(map(int, rng.integers(1, high, 2))) for high in (9, 5, 4))
        strides = step if count % 2 else (1, 1)
        padding = str(rng.choice(["SAME", "VALID"]))
        if padding == "SAME" or all(k <= s for k, s in zip(kernel, size, strict=True)):
            count -= 1
            yield Conv(size, kernel, 3, 5, strides, padding)


def test_every_form_equals_the_stock_convolution_and_its_gradients():
    tested = set()
    for conv in random_convs(150):
        x, kernel = tf.random.normal([2, *conv.size, 3]), tf.random.normal([*conv.kernel, 3, 5])
        with tf.GradientTape() as tape:
            tape.watch([x, kernel])
            y = keras.ops.conv(x, kernel, conv.strides, conv.padding.lower())
        dy = tf.random.normal(y.shape)
        expected = [y, *tape.gradient(y, [x, kernel], dy)]
        for name, operands, answer in zip(
            PASSES, [(x, kernel), (dy, kernel), (x, dy)], expected, strict=True
        ):
            for form in filter(conv.offers, CONV_FORMS[name]):
                found = getattr(conv, name)(form, *operands)
                np.testing.assert_allclose(
                    found, answer, atol=1e-4, err_msg=f"{conv.signature} {name} {form}"
                )
                tested.add((name, form))
    assert len(tested) == 7


def test_forms_are_swapped_in_only_for_plain_convolutions_and_only_for_a_while():
    plain, grouped = keras.layers.Conv2D(4, 3), keras.layers.Conv2D(4, 3, groups=2)
    model = keras.Sequential([keras.Input((7, 7, 4)), plain, grouped])
    assert Conv.of(grouped, (1, 5, 5, 4)) is None
    assert Conv.of(keras.layers.Conv2D(4, 3, dilation_rate=2), (1, 5, 5, 4)) is None
    forms = {Conv.of(plain, (1, 7, 7, 4)).signature: dict.fromkeys(PASSES, "matmul")}

    def op_types():
        graph = tf.function(lambda x: model(x)).get_concrete_function(tf.TensorSpec([None, 7, 7, 4])).graph
        return {op.type for op in graph.get_operations()}

    with conv_forms(model, forms):
        assert "MatMul" in op_types()
    assert "MatMul" not in op_types()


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
