"""ResNet-18 and ResNet-50 as timm and torchvision define them, in stock Keras layers.

They differ from `keras.applications.ResNet50` in ways that the weights' shapes do not show: the stride is
on the 3x3 convolution, padding is symmetric, and batch normalisation's epsilon is 1e-5.
"""

import keras
import numpy as np
from keras import layers

from elastic_keras.backbones.timm_layers import Checkpoint, Converted, converted, convolution, normalisation

_STAGES = {"resnet18": (2, 2, 2, 2), "resnet50": (3, 4, 6, 3)}
_MOST_EARLY_GAIN = 0.05


def features(x: keras.KerasTensor, model: str) -> keras.KerasTensor:
    """Normalised RGB in, pooled features out. Layers are named after the checkpoint's keys."""
    x = layers.ReLU(name="act1")(_conv_bn(x, 64, 7, 2, "conv1", "bn1"))
    # Zeros pad as well as minus infinity does, because the input has been through a ReLU.
    x = layers.MaxPooling2D(3, 2, name="maxpool")(layers.ZeroPadding2D(1, name="maxpool-pad")(x))
    for stage, blocks in enumerate(_STAGES[model]):
        for block in range(blocks):
            width = 64 << stage
            stride = 2 if stage and not block else 1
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
    return normalisation(convolution(x, filters, size, stride, conv), bn)


def convert(backbone: keras.Model, checkpoint: Checkpoint) -> Converted:
    return converted(backbone, checkpoint, _excess_gain)


def _excess_gain(name: str, kernel: np.ndarray, gain: np.ndarray) -> np.ndarray | float:
    """In these checkpoints, the normalisations of the stem and the first stage amplify by up to hundreds.

    Left so, their kernels' gradients swamp all the others, and full training with SGD collapses at rates that
    the rest of the network needs.
    """
    is_early = name.startswith(("conv1", "layer1."))
    return np.maximum(gain / _MOST_EARLY_GAIN, 1) if is_early else 1.0
