"""One step under a known selection, against stock Keras."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    LOSS,
    anatomy_of,
    changed,
    constant_selection,
    every_layer_as,
    stripes,
    text_model,
    twin,
)
from keras import layers
from pretrained import convnet

from elastic_keras import ElasticError, ElasticModel
from elastic_keras.engine.importance import Probe
from elastic_keras.engine.slots import admit
from elastic_keras.engine.step import GatedStep, train_step
from elastic_keras.graph.modes import frozen_statistics
from elastic_keras.graph.trace import compiled, specs_of

OPTIMIZERS = [
    lambda: keras.optimizers.SGD(0.05, momentum=0.9, weight_decay=0.01),
    lambda: keras.optimizers.Adam(0.01, global_clipnorm=0.1),
    lambda: keras.optimizers.RMSprop(0.01),
]


def stock_twin(model, positions):
    """A copy in which Keras's own flags leave only the given tensors trainable."""
    copy = twin(model)
    tensors = anatomy_of(copy).tensors
    copy.get_layer("base").get_layer("norm").trainable = False
    for position, tensor in enumerate(tensors):
        tensor.trainable = position in positions
    return copy


@pytest.mark.parametrize("make", OPTIMIZERS)
@pytest.mark.parametrize("faster", [False, True])
def test_a_selection_changes_as_in_stock_keras_and_nothing_else_does(make, faster):
    model, positions = convnet(), [0, 1, 3, 4, 7]
    stock, before, anatomy = stock_twin(model, positions), model.get_weights(), anatomy_of(model)
    forms = every_layer_as("matmul", anatomy)
    elastic = constant_selection(model, positions, forms if faster else None)
    x, y = stripes(22)
    histories = []
    for trainer in (elastic, stock):
        trainer.compile(make(), LOSS, metrics=["accuracy"])
        fit = trainer.fit(
            x, y, batch_size=4, epochs=2, shuffle=False, class_weight={0: 3, 1: 1, 2: 0.5}, verbose=0
        )
        histories.append(fit.history)

    assert changed(before, model) == {anatomy.tensors[i].path for i in positions}
    for ours, theirs in zip(model.get_weights(), stock.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)
    assert histories[0] == {key: pytest.approx(values, rel=1e-4) for key, values in histories[1].items()}


@pytest.mark.parametrize("gated", [False, True])
def test_the_gradient_ops_of_the_rest_do_not_execute(gated):
    ran = []

    def counted(name, value):
        op = tf.numpy_function(lambda a: (ran.append(name), a)[1], [value], value.dtype, stateful=False)
        return tf.ensure_shape(op, value.shape)

    class Counting(layers.Layer):
        def build(self, shape):
            self.kernel = self.add_weight(shape=(shape[-1], 3))

        def call(self, x):
            @tf.custom_gradient
            def product(x, kernel):
                def backward(dy):
                    dx, dw = dy @ tf.transpose(kernel), tf.transpose(x) @ dy
                    return counted(f"{self.name} input", dx), counted(f"{self.name} kernel", dw)

                return x @ kernel, backward

            return product(x, tf.convert_to_tensor(self.kernel))

    model = keras.Sequential([keras.Input((3,)), *(Counting(name=name) for name in "abcd")])
    elastic = constant_selection(model, [0, 2])
    elastic.compile("sgd", "mse")
    data = tf.ones((4, 3)), tf.ones((4, 3))
    if gated:
        step = GatedStep(elastic, anatomy_of(model).tensors, np.ones(4, bool), None, specs_of(data))
        step(data, np.array([True, False, True, False]))
    else:
        elastic.fit(*data, verbose=0)
    assert sorted(ran) == ["b kernel", "c input", "d input", "d kernel"]


def test_a_gated_step_serves_loops_embeddings_and_shared_layers():
    model = text_model()
    other, rng = twin(model), np.random.default_rng(0)
    data = tf.constant(rng.integers(20, size=(4, 6)), tf.int32), tf.constant([0, 1, 1, 0])
    ours, theirs = (ElasticModel(m) for m in (model, other))
    for trainer in (ours, theirs):
        trainer.compile(keras.optimizers.SGD(0.1), LOSS)
        trainer.optimizer.build(trainer.trainable_weights)
    tensors, twins = anatomy_of(model).tensors, anatomy_of(other).tensors
    step = GatedStep(ours, tensors, np.ones(len(tensors), bool), None, specs_of(data))
    for mask in [np.arange(len(tensors)) < 2, *(rng.random((3, len(tensors))) < 0.4)]:
        step(data, mask)
        train_step(theirs, [t for t, chosen in zip(twins, mask, strict=True) if chosen], None, 0, data)
    for a, b in zip(tensors, twins, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)


def test_statistics_stay_put_while_the_dropout_of_the_head_stays_on():
    model = convnet(dropout=0.5)
    norm, before = model.get_layer("base").get_layer("norm"), model.get_weights()
    elastic = ElasticModel(model, rho=1)
    x, y = stripes(8)
    elastic.compile(keras.optimizers.SGD(0.0), LOSS)
    assert len(set(elastic.fit(x, y, epochs=4, shuffle=False, verbose=0).history["loss"])) == 4

    elastic.compile(keras.optimizers.SGD(0.1), LOSS)
    elastic.fit(x, y, verbose=0)
    assert changed(before, model) == {w.path for w in model.trainable_weights} >= {norm.gamma.path}
    assert norm.trainable and not norm.moving_mean.trainable


@pytest.mark.parametrize(
    ("scheme", "trained"),
    [
        ("full_training", lambda path: "moving" not in path),
        ("traditional_tl_training", lambda path: path.startswith("head")),
        (
            "bn_plus_bias_training",
            lambda path: path.startswith("head") or path.endswith(("bias", "gamma", "beta")),
        ),
    ],
)
def test_baselines_train_what_they_say(scheme, trained):
    model = convnet()
    before = model.get_weights()
    elastic = ElasticModel(model, rho=0.01, scheme=scheme)
    elastic.compile("sgd", LOSS)
    elastic.fit(*stripes(8), verbose=0)
    assert changed(before, model) == {w.path for w in model.weights if trained(w.path)}


def test_prunetrain_is_full_training_with_an_l1_penalty_on_kernels():
    full = convnet()
    pruned, before = twin(full), full.get_weights()
    for model, scheme in ((full, "full_training"), (pruned, "prunetrain")):
        elastic = ElasticModel(model, scheme=scheme)
        elastic.compile(keras.optimizers.SGD(1.0), LOSS)
        elastic.fit(*stripes(8), shuffle=False, verbose=0)
    for old, a, b in zip(before, full.get_weights(), pruned.get_weights(), strict=True):
        np.testing.assert_allclose(a - b, 1e-4 * np.sign(old) * (old.ndim > 1), atol=1e-6)


def make_probe(model, optimizer):
    tensors = anatomy_of(model).tensors
    optimizer.build(model.trainable_weights)
    return Probe(
        model, tensors, lambda b: LOSS(b[1], model(b[0], training=True)), optimizer, {}, compiled
    ), tensors


def test_scores_equal_their_definitions():
    model = convnet()
    probe, tensors = make_probe(model, keras.optimizers.SGD(0.5, momentum=0.9))
    x, y = map(tf.constant, stripes(6))
    everything = np.ones(len(tensors), dtype=bool)
    found = {m: probe.score(m, [(x, y)], everything).importance for m in ("loss_drop", "weight", "gradient")}

    def gradient():
        with tf.GradientTape() as tape:
            loss = LOSS(y, model(x, training=False))
        return [g.numpy() for g in tape.gradient(loss, [t.value for t in tensors])]

    first = gradient()
    np.testing.assert_allclose(found["weight"], [np.abs(t.numpy()).sum() for t in tensors], rtol=1e-4)
    np.testing.assert_allclose(found["gradient"], [np.abs(g).sum() for g in first], rtol=1e-4)
    for tensor, g in zip(tensors, first, strict=True):
        tensor.assign_sub(0.5 * g)
    drops = [np.sum(second * 0.5 * g) for second, g in zip(gradient(), first, strict=True)]
    np.testing.assert_allclose(found["loss_drop"], drops, rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize("make", OPTIMIZERS)
def test_a_probe_leaves_weights_optimizer_and_random_state_bit_for_bit(make):
    model, optimizer = convnet(dropout=0.3), make()
    probe, tensors = make_probe(model, optimizer)
    optimizer.apply([tf.fill(t.shape, -0.01) for t in tensors], tensors)
    state = [*model.variables, *optimizer.variables]
    before = [v.numpy().tobytes() for v in state]
    scores = probe.score("loss_drop", [tuple(map(tf.constant, stripes(6)))], np.arange(len(tensors)) < 7)
    assert [v.numpy().tobytes() for v in state] == before
    assert scores.importance[:7].all() and not scores.importance[7:].any()


def test_nan_scores_are_an_error():
    probe, tensors = make_probe(convnet(), keras.optimizers.SGD())
    with pytest.raises(ElasticError, match="scores are NaN"):
        probe.score(
            "gradient", [(tf.fill([2, 8, 8, 3], np.nan), tf.constant([0, 1]))], np.ones(len(tensors), bool)
        )


def test_a_late_joiner_takes_adam_steps_of_the_usual_size():
    tensor, optimizer = keras.Variable(np.zeros(3, "float32")), keras.optimizers.Adam(0.01)
    optimizer.build([tensor])
    optimizer.iterations.assign(5000)
    admit(optimizer, tensor, mean_square_gradient=4.0)
    for _ in range(30):
        before = tensor.numpy()
        optimizer.apply([tf.fill([3], 2.0)], [tensor])
        assert np.abs(tensor.numpy() - before).max() <= 0.0101


def test_frozen_statistics_keeps_the_flags_that_the_user_set():
    model = convnet()
    norm = model.get_layer("base").get_layer("norm")
    norm.gamma.trainable = False
    with frozen_statistics(model):
        assert (norm.trainable, norm.gamma.trainable, norm.beta.trainable) == (False, False, True)
    assert (norm.trainable, norm.gamma.trainable, norm.beta.trainable) == (True, False, True)
