import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import anatomy_of, convnet
from keras import layers

from elastic_keras import ElasticError
from elastic_keras.graph.anatomy import dissect
from elastic_keras.graph.cuts import Sections


def owners(anatomy, mask=None):
    names = [o.name for i, o in enumerate(anatomy.owners) if mask is None or mask[i]]
    return list(dict.fromkeys(names))


def test_tensors_come_output_most_first_through_nested_models():
    anatomy = anatomy_of(convnet())
    assert owners(anatomy) == ["head", "last", "branch", "norm", "first"]
    assert owners(anatomy, anatomy.head) == ["head"]
    assert [len(t.shape) == 1 for t in anatomy.tensors] == anatomy.biases_and_norms.tolist()


def test_heads_are_found_by_structure_whatever_their_names():
    x = keras.Input((4,))
    trunk = layers.Dense(4, name="head")(x)
    first = layers.Dense(4, name="a")(trunk)
    second = layers.BatchNormalization(name="c")(
        layers.Dense(4, name="b")(layers.Dense(4, name="logits")(first))
    )
    residual = trunk + layers.Dense(4, name="d")(trunk)
    anatomy = anatomy_of(keras.Model(x, [first, second, residual]))
    assert set(owners(anatomy, anatomy.head)) == {"a", "b", "c", "d"}


def test_a_subclassed_model_is_ordered_by_use_and_not_by_definition():
    class Backwards(keras.Model):
        def __init__(self):
            super().__init__()
            self.late, self.early = layers.Dense(2, name="late"), layers.Dense(3, name="early")

        def call(self, x):
            return self.late(self.early(x))

    anatomy = dissect(Backwards(), tf.TensorSpec([4, 5]))
    assert owners(anatomy) == ["late", "early"]
    assert [cut.tensor for cut in Sections(anatomy).cuts] == [None]


def test_the_fingerprint_ignores_names_and_class_counts_but_not_structure():
    frozen = convnet()
    frozen.get_layer("base").get_layer("first").trainable = False
    prints = [
        anatomy_of(m).fingerprint for m in (convnet(3), convnet(7), convnet(size=10), frozen, convnet(5000))
    ]
    assert prints[0] == prints[1]
    assert len(set(prints)) == 4


def test_a_model_with_nothing_to_train_is_refused():
    model = convnet()
    model.trainable = False
    with pytest.raises(ElasticError, match="no trainable weights"):
        anatomy_of(model)


def test_every_cut_joins_up_to_the_whole_model():
    model = convnet()
    anatomy = anatomy_of(model)
    sections = Sections(anatomy)
    assert [cut.name for cut in sections.cuts][:4] == ["the input", "first", "stem", "block"]
    x = np.random.default_rng(0).normal(size=(2, 8, 8, 3)).astype("float32")
    for cut in sections.cuts[1:]:
        suffix = sections.suffix(cut)
        np.testing.assert_allclose(suffix(sections.prefix(cut)(x)), model(x), atol=1e-6)
        assert {id(w) for w in suffix.trainable_weights} == {id(t) for t in anatomy.tensors[: cut.behind]}


def test_a_layer_shared_across_a_cut_is_not_trained_behind_it():
    shared = layers.Dense(4, name="shared")
    x = keras.Input((4,))
    model = keras.Model(x, layers.Dense(2, name="out")(shared(layers.Dense(4, name="middle")(shared(x)))))
    anatomy = anatomy_of(model)
    assert owners(anatomy) == ["out", "middle", "shared"]
    assert [cut.behind for cut in Sections(anatomy).cuts] == [6, 4, 2]
