"""ResNet-18 and ResNet-50 as timm and torchvision define them, in stock Keras layers.

They differ from `keras.applications.ResNet50` in ways that the weights' shapes do not show: the stride is
on the 3x3 convolution, padding is symmetric, and batch normalisation's epsilon is 1e-5.
"""

from collections.abc import Iterator, Mapping

import keras
import numpy as np
from keras import layers

_STAGES = {"resnet18": (2, 2, 2, 2), "resnet50": (3, 4, 6, 3)}
_EPSILON = 1e-5
_MAX_EARLY_GAIN = 0.05


def features(x: keras.KerasTensor, model: str) -> keras.KerasTensor:
    """Normalised RGB in, pooled features out. Layers are named after the checkpoint's keys."""
    x = layers.ReLU(name="act1")(_conv_bn(x, 64, 7, 2, "conv1", "bn1"))
    # Zeros pad as well as minus infinity does, because the input has been through a ReLU.
    x = layers.MaxPooling2D(3, 2, name="maxpool")(layers.ZeroPadding2D(1, name="maxpool-pad")(x))
    for stage, blocks in enumerate(_STAGES[model]):
        for block in range(blocks):
            width, stride = 64 << stage, 2 if stage and not block else 1
            if model == "resnet18":
                convs = [(width, 3, stride), (width, 3, 1)]
            else:
                convs = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            x = _block(x, convs, stride, f"layer{stage + 1}.{block}")
    return layers.GlobalAveragePooling2D(name="pool")(x)


def _block(
    x: keras.KerasTensor, convs: list[tuple[int, int, int]], stride: int, name: str
) -> keras.KerasTensor:
    y = x
    for index, conv in enumerate(convs, 1):
        y = _conv_bn(y, *conv, f"{name}.conv{index}", f"{name}.bn{index}")
        if index < len(convs):
            y = layers.ReLU(name=f"{name}.act{index}")(y)
    if stride > 1 or x.shape[-1] != y.shape[-1]:
        x = _conv_bn(x, y.shape[-1], 1, stride, f"{name}.downsample.0", f"{name}.downsample.1")
    return layers.ReLU(name=f"{name}.out")(layers.Add(name=f"{name}.add")([x, y]))


def _conv_bn(
    x: keras.KerasTensor, filters: int, size: int, stride: int, conv: str, bn: str
) -> keras.KerasTensor:
    if stride > 1 and size > 1:  # at stride 2, Keras's "same" is off by a pixel
        x = layers.ZeroPadding2D(size // 2, name=f"{conv}-pad")(x)
    x = layers.Conv2D(filters, size, stride, "valid" if stride > 1 else "same", use_bias=False, name=conv)(x)
    return layers.BatchNormalization(epsilon=_EPSILON, name=bn)(x)


def convert(
    backbone: keras.Model, checkpoint: Mapping[str, np.ndarray]
) -> Iterator[tuple[keras.Layer, list[np.ndarray]]]:
    for conv in (layer for layer in backbone.layers if isinstance(layer, layers.Conv2D)):
        norm = backbone.get_layer(conv.name.replace("conv", "bn").replace("downsample.0", "downsample.1"))
        kernel = checkpoint[f"{conv.name}.weight"].transpose(2, 3, 1, 0)
        keys = ("weight", "bias", "running_mean", "running_var")
        arrays = [kernel, *(checkpoint[f"{norm.name}.{key}"] for key in keys)]
        if conv.name.startswith(("conv1", "layer1.")):
            arrays = _with_limited_gain(*(array.astype(np.float64) for array in arrays))
        yield conv, arrays[:1]
        yield norm, arrays[1:]


def _with_limited_gain(
    kernel: np.ndarray, gamma: np.ndarray, beta: np.ndarray, mean: np.ndarray, variance: np.ndarray
) -> list[np.ndarray]:
    """The same function, with the normalisation's excess gain moved into the kernel.

    In these checkpoints the stem and the first stage have large activations, and normalisations that amplify
    by up to several hundred. With statistics frozen, their kernels' gradients swamp all the others, and full
    training with SGD collapses at rates that the rest of the network needs.
    """
    excess = np.maximum(np.abs(gamma) / np.sqrt(variance + _EPSILON) / _MAX_EARLY_GAIN, 1)
    return [kernel * excess, gamma, beta, mean * excess, variance + (variance + _EPSILON) * (excess**2 - 1)]
