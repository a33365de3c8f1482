"""Give a model that learnt from a program's arrays the input of every run: float32 RGB in 0..255."""

import keras
from keras import layers

from elastic_keras.common.geometry import Size
from elastic_keras.errors import ElasticError, some
from elastic_keras.graph.modes import all_layers
from elastic_keras.graph.replay import Call, make_names_unique, replay

_OWN_WAY = "Save the model alone, with result.model.save('model.keras')."


def size_of(model: keras.Model, needs_square: bool) -> Size:
    """Refuses a model that cannot be a run's."""
    shape = model.input_shape[1:]
    if len(shape) < 2 or (needs_square and shape[0] != shape[1]) or shape[2:] not in ((), (1,), (3,)):
        images = "square RGB or grey images" if needs_square else "RGB or grey images"
        raise ElasticError(f"A run takes {images}, and this model takes inputs of shape {shape}. {_OWN_WAY}")
    if odd := [layer.name for layer in all_layers(model) if not _is_stock(layer)]:
        raise ElasticError(
            f"A run's model must load without your code, so it cannot have Lambda or custom layers such as "
            f"{some(odd)}. Build the backbone from stock layers. Or: {_OWN_WAY.lower()}"
        )
    return Size(*shape[:2])


def _is_stock(layer: keras.Layer) -> bool:
    return type(layer).__module__.startswith("keras.") and not isinstance(layer, layers.Lambda)


def taking_photos(model: keras.Model, own_range: list[float] | None) -> keras.Model:
    """It shares the model's layers. `own_range` has the values that the model takes for black and white."""
    shape = model.input_shape[1:]
    if own_range is None and shape[2:] == (3,) and model.input.dtype == "float32":
        return model
    x = pixels = keras.Input((*shape[:2], 3), name="pixels")
    if own_range:
        black, white = own_range
        x = layers.Rescaling((white - black) / 255, black, name="own-range", dtype="float32")(x)
    if shape[2:] != (3,):
        x = keras.ops.mean(x, axis=-1, keepdims=len(shape) == 3)
    calls: list[Call] = []
    outputs = replay(calls, model, x)
    make_names_unique(calls, {"pixels", "own-range"})
    return keras.Model(pixels, outputs, name=model.name)
