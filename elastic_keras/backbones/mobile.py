"""MobileNetV3, MobileNetV4-Small and EfficientNet-B0 as timm defines them, in stock Keras layers.

All are stacks of inverted residual blocks: widen, filter each channel alone, and narrow again. The tables
follow the papers: arXiv 1905.02244, 2404.10518 and 1905.11946.
"""

from typing import NamedTuple, TypeAlias

import keras
import numpy as np
from keras import layers

from elastic_keras.backbones.timm_layers import Checkpoint, Converted, converted, convolution, normalisation

Tensor: TypeAlias = keras.KerasTensor

_LEAST_KERNEL_SIZE = 0.2  # as a root mean square
_MOST_GAIN = 2.0


class _Block(NamedTuple):
    """Channels inside and after it, its depthwise filter, and the channels of its squeeze-and-excite gate.

    In MobileNetV4, `first_size` is that of a depthwise filter ahead of the widening. Zero leaves a part out.
    """

    wide: int
    narrow: int
    size: int
    stride: int = 1
    squeezed: int = 0
    first_size: int = 0


# Each list is a stage.
_V3_SMALL = [
    [_Block(16, 16, 3, 2, 8)],
    [_Block(72, 24, 3, 2), _Block(88, 24, 3)],
    [_Block(96, 40, 5, 2, 24), _Block(240, 40, 5, 1, 64), _Block(240, 40, 5, 1, 64)],
    [_Block(120, 48, 5, 1, 32), _Block(144, 48, 5, 1, 40)],
    [_Block(288, 96, 5, 2, 72), _Block(576, 96, 5, 1, 144), _Block(576, 96, 5, 1, 144)],
]
_V3_LARGE = [
    [_Block(16, 16, 3)],
    [_Block(64, 24, 3, 2), _Block(72, 24, 3)],
    [_Block(72, 40, 5, 2, 24), _Block(120, 40, 5, 1, 32), _Block(120, 40, 5, 1, 32)],
    [_Block(240, 80, 3, 2), _Block(200, 80, 3), _Block(184, 80, 3), _Block(184, 80, 3)],
    [_Block(480, 112, 3, 1, 120), _Block(672, 112, 3, 1, 168)],
    [_Block(672, 160, 5, 2, 168), _Block(960, 160, 5, 1, 240), _Block(960, 160, 5, 1, 240)],
]
_V4_SMALL = [
    [_Block(192, 96, 5, 2, first_size=5), *4 * [_Block(192, 96, 3)], _Block(384, 96, 0, first_size=3)],
    [
        _Block(576, 128, 3, 2, first_size=3),
        _Block(512, 128, 5, first_size=5),
        _Block(512, 128, 5),
        _Block(384, 128, 5),
        *2 * [_Block(512, 128, 3)],
    ],
]
_B0 = [
    [_Block(32, 16, 3, 1, 8)],
    [_Block(96, 24, 3, 2, 4), _Block(144, 24, 3, 1, 6)],
    [_Block(144, 40, 5, 2, 6), _Block(240, 40, 5, 1, 10)],
    [_Block(240, 80, 3, 2, 10), *2 * [_Block(480, 80, 3, 1, 20)]],
    [_Block(480, 112, 5, 1, 20), *2 * [_Block(672, 112, 5, 1, 28)]],
    [_Block(672, 192, 5, 2, 28), *3 * [_Block(1152, 192, 5, 1, 48)]],
    [_Block(1152, 320, 3, 1, 48)],
]


def features(x: Tensor, model: str) -> Tensor:
    """Normalised RGB in, one vector out."""
    if model == "mobilenetv3_small":
        return _mobilenet_v3(x, _V3_SMALL, relu_stages=2, last_widths=(576, 1024))
    if model == "mobilenetv3_large":
        return _mobilenet_v3(x, _V3_LARGE, relu_stages=3, last_widths=(960, 1280))
    if model == "mobilenetv4_small":
        return _mobilenet_v4(x)
    return _efficientnet(x)


def convert(backbone: keras.Model, checkpoint: Checkpoint) -> Converted:
    return converted(backbone, checkpoint, _growth)


def _growth(name: str, kernel: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """Weight decay left small kernels, and nearly dead channels that are amplified a thousandfold."""
    size = np.sqrt(np.mean(np.square(kernel)))
    least = max(_LEAST_KERNEL_SIZE / size, 1) if size else 1
    return np.maximum(gain / _MOST_GAIN, least)


def _mobilenet_v3(
    x: Tensor, stages: list[list[_Block]], relu_stages: int, last_widths: tuple[int, int]
) -> Tensor:
    x = _finish(convolution(x, 16, 3, 2, "conv_stem"), "bn1", "hard_silu")
    for stage, blocks in enumerate(stages):
        activation = "relu" if stage < relu_stages else "hard_silu"
        for number, block in enumerate(blocks):
            x = _inverted(x, block, activation, ("relu", "hard_sigmoid"), f"blocks.{stage}.{number}")
    x = _plain(x, last_widths[0], 1, 1, "hard_silu", f"blocks.{len(stages)}.0")
    x = layers.GlobalAveragePooling2D(name="pool")(x)
    return layers.Dense(last_widths[1], "hard_silu", name="conv_head")(x)


def _mobilenet_v4(x: Tensor) -> Tensor:
    x = _finish(convolution(x, 32, 3, 2, "conv_stem"), "bn1", "relu")
    for stage, (wide, narrow) in enumerate([(32, 32), (96, 64)]):
        x = _plain(x, wide, 3, 2, "relu", f"blocks.{stage}.0")
        x = _plain(x, narrow, 1, 1, "relu", f"blocks.{stage}.1")
    for stage, blocks in enumerate(_V4_SMALL, 2):
        for number, block in enumerate(blocks):
            x = _universal(x, block, f"blocks.{stage}.{number}")
    x = _plain(x, 960, 1, 1, "relu", "blocks.4.0")
    x = layers.GlobalAveragePooling2D(name="pool")(x)
    return _finish(layers.Dense(1280, use_bias=False, name="conv_head")(x), "norm_head", "relu")


def _efficientnet(x: Tensor) -> Tensor:
    x = _finish(convolution(x, 32, 3, 2, "conv_stem"), "bn1", "silu")
    for stage, blocks in enumerate(_B0):
        for number, block in enumerate(blocks):
            x = _inverted(x, block, "silu", ("silu", "sigmoid"), f"blocks.{stage}.{number}")
    x = _finish(convolution(x, 1280, 1, 1, "conv_head"), "bn2", "silu")
    return layers.GlobalAveragePooling2D(name="pool")(x)


def _plain(x: Tensor, filters: int, size: int, stride: int, activation: str, name: str) -> Tensor:
    return _finish(convolution(x, filters, size, stride, f"{name}.conv"), f"{name}.bn1", activation)


def _inverted(x: Tensor, block: _Block, activation: str, gate: tuple[str, str], name: str) -> Tensor:
    """`gate` has the two activations of squeeze-and-excite. A network's first block does not widen."""
    norms = (f"{name}.bn{number}" for number in (1, 2, 3))
    widens = block.wide != x.shape[-1]
    y = x
    if widens:
        y = _finish(convolution(y, block.wide, 1, 1, f"{name}.conv_pw"), next(norms), activation)
    y = _finish(convolution(y, None, block.size, block.stride, f"{name}.conv_dw"), next(norms), activation)
    if block.squeezed:
        y = _excited(y, block.squeezed, gate, f"{name}.se")
    y = convolution(y, block.narrow, 1, 1, f"{name}.conv_pwl" if widens else f"{name}.conv_pw")
    return _with_shortcut(x, normalisation(y, next(norms)), block, name)


def _universal(x: Tensor, block: _Block, name: str) -> Tensor:
    y = x
    if block.first_size:
        y = convolution(y, None, block.first_size, 1, f"{name}.dw_start.conv")
        y = normalisation(y, f"{name}.dw_start.bn")
    y = convolution(y, block.wide, 1, 1, f"{name}.pw_exp.conv")
    y = _finish(y, f"{name}.pw_exp.bn", "relu")
    if block.size:
        y = convolution(y, None, block.size, block.stride, f"{name}.dw_mid.conv")
        y = _finish(y, f"{name}.dw_mid.bn", "relu")
    y = convolution(y, block.narrow, 1, 1, f"{name}.pw_proj.conv")
    return _with_shortcut(x, normalisation(y, f"{name}.pw_proj.bn"), block, name)


def _excited(x: Tensor, squeezed: int, activations: tuple[str, str], name: str) -> Tensor:
    gate = layers.GlobalAveragePooling2D(keepdims=True, name=f"{name}.mean")(x)
    gate = layers.Conv2D(squeezed, 1, activation=activations[0], name=f"{name}.conv_reduce")(gate)
    gate = layers.Conv2D(x.shape[-1], 1, activation=activations[1], name=f"{name}.conv_expand")(gate)
    return layers.Multiply(name=name)([x, gate])


def _with_shortcut(x: Tensor, y: Tensor, block: _Block, name: str) -> Tensor:
    if block.stride > 1 or block.narrow != x.shape[-1]:
        return y
    return layers.Add(name=f"{name}.out")([x, y])


def _finish(x: Tensor, norm: str, activation: str) -> Tensor:
    """A normalisation with that name, and then the activation."""
    name = f"{norm}.act"
    layer = layers.ReLU(name=name) if activation == "relu" else layers.Activation(activation, name=name)
    return layer(normalisation(x, norm))
