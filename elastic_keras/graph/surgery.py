"""Make a new model out of a user's: a copy of it, or its layers under a new head."""

import keras
import numpy as np
from keras import layers

from elastic_keras.errors import ElasticError, brief
from elastic_keras.graph.pooling import POOLS
from elastic_keras.graph.replay import Call, graph_of, make_names_unique, makers, replay

_SCORE_ACTIVATIONS = ("linear", "softmax", "log_softmax", "sigmoid")
_AFTER_A_HEAD = (
    layers.Activation,
    layers.Dropout,
    layers.Flatten,
    layers.Identity,
    layers.Reshape,
    layers.Softmax,
)


def copied(model: keras.Model, inputs: keras.KerasTensor) -> keras.Model:
    """With weights of its own. It is built for `inputs`."""

    def copy(layer: keras.Layer) -> keras.Layer:
        if graph_of(layer) is not None:
            return keras.models.clone_model(layer, clone_function=copy)
        return layer if isinstance(layer, layers.Lambda) else type(layer).from_config(layer.get_config())

    try:
        twin = copy(model)
        twin(inputs)
        twin.set_weights(model.get_weights())
    except Exception as error:  # a user's layer may raise anything
        raise ElasticError(
            f"Could not copy the model '{model.name}': {brief(error)}\nIt must be built, and each "
            "layer needs a get_config method. Or train it in place with finetune."
        ) from error
    return twin


def with_new_head(
    model: keras.Model, inputs: keras.KerasTensor, x: keras.KerasTensor, outputs: int, name: str
) -> tuple[keras.Model, keras.Layer | None]:
    """From `inputs` to logits, with `model` applied to `x`; and any head that was taken off."""
    calls: list[Call] = []
    output = replay(calls, model, x)
    if not isinstance(output, keras.KerasTensor) or len(output.shape) not in (2, *POOLS):
        raise ElasticError(f"{name} must have one output: features or class scores. End it in a Dense layer.")
    features, old = _split_off_head(calls, output)
    if pools := POOLS.get(len(features.shape)):
        features = pools["average"](name="head-pool")(features)
    make_names_unique(calls, {"pixels", "fit-input", "head-pool", "head"})
    return keras.Model(inputs, layers.Dense(outputs, name="head")(features), name=model.name), old


def _split_off_head(
    calls: list[Call], output: keras.KerasTensor
) -> tuple[keras.KerasTensor, keras.Layer | None]:
    """The head's input and the head. For a backbone without one, its output and None."""
    made_by = makers(calls)
    tensor = output
    while len(output.shape) == 2 and id(tensor) in made_by:
        operation, inputs, *_ = made_by[id(tensor)]
        one_vector = all(side == 1 for side in inputs[0].shape[1:-1])
        if isinstance(operation, layers.Dense | layers.Conv2D) and one_vector:
            pointwise = np.prod(operation.kernel.shape[:-2]) == 1
            if pointwise and operation.activation.__name__ in _SCORE_ACTIVATIONS:
                return inputs[0], operation
        bare = not isinstance(operation, keras.Layer) and len(inputs) == 1
        if not bare and not isinstance(operation, _AFTER_A_HEAD):
            break
        tensor = inputs[0]
    return output, None
