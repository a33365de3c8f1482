"""An inspection model with its backbone in 8-bit integers.

Its head measures small distances, so to the run's own head the backbone's rounding looks like a fault. The
head is therefore solved again, on the maps as the integers give them, and stays in float32.
"""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras import interpreter
from elastic_keras.common import console
from elastic_keras.data.examples import Examples
from elastic_keras.data.families import group_numbers
from elastic_keras.deploy.conversion import Conversion
from elastic_keras.deploy.lessons import Lessons
from elastic_keras.deploy.tflite import backbone
from elastic_keras.deploy.tflite.arithmetic import Grid, in_uint8
from elastic_keras.deploy.tflite.graph import Graph, options
from elastic_keras.deploy.tflite.integers import calibration_images, take_bytes
from elastic_keras.errors import ElasticError, warn
from elastic_keras.features.places import Maps, PlaceHead, Shapes
from elastic_keras.graph.places import place_maps
from elastic_keras.heads.linear import one_thread
from elastic_keras.kernels import litert
from elastic_keras.networks.place_model import give_weights
from elastic_keras.recipes.places import batches
from elastic_keras.recipes.places.method import Batch, SolvedHead, method_of
from elastic_keras.tasks.anomaly.task import CLASS_LOGITS
from elastic_keras.tasks.task import Units

_STEPS_TO_THE_THRESHOLD = 32  # of a uint8 score, at most
_FINEST_STEP = 1 / 8
_ZERO_POINT = -64  # a quarter of the steps are below zero
_HEADROOM = 0.1
_LEAST_RESCALED = 0.5  # the ratio of lower thresholds is mostly chance


def behind_integers(conversion: Conversion) -> Graph:
    """Its scores are rescaled, so that the run's threshold is the one that keeps the user's wish."""
    lessons = conversion.lessons
    assert lessons and conversion.about.thresholds
    graph = _quantised_maps(conversion)
    batched = map(graph.shape, graph.outputs.values())
    shapes = [(rows, columns, channels) for _, rows, columns, channels in batched]
    solved = _solved(graph, shapes, lessons, len(conversion.about.class_names))
    logits = solved.held_out.logits
    [own_threshold] = lessons.task.thresholds(logits, solved.held_out.labels) or []

    is_uint8 = conversion.quantize == "uint8"
    [threshold] = conversion.about.thresholds
    scores = Grid(max(abs(threshold) / _STEPS_TO_THE_THRESHOLD, _FINEST_STEP), _ZERO_POINT)
    if is_uint8:  # halfway between two steps, rounding changes no verdict
        threshold = scores.scale * (math.floor(threshold / scores.scale) + 0.5)
    inputs = [
        tf.TensorSpec([1, *shape], name=name) for name, shape in zip(graph.outputs, shapes, strict=True)
    ]
    graph.append(_converted(solved.head, inputs, _taking(own_threshold, threshold), conversion))
    if set(graph.outputs) != set(conversion.outputs):
        raise ElasticError(
            "Too few of the run's faults are at hand to learn from again. Use --quantize float16."
        )
    if is_uint8:
        warn("An inspection model's head stays in float32, so Coral would run that part on the processor.")
        for name, tensor in graph.outputs.items():
            grid = Grid.around(logits[:, 1:], _HEADROOM) if name == CLASS_LOGITS else scores
            graph.outputs[name] = in_uint8(graph, tensor, grid)
    return graph


def _quantised_maps(conversion: Conversion) -> Graph:
    """It gives them as floats. Their blocks are joined only then, so that each has a scale of its own."""
    taps = method_of(conversion.task).taps(conversion.task)
    pixels, maps = place_maps(conversion.model, taps.strides, taps.most_channels)
    body = keras.Model(pixels, {f"map_{number}": x for number, x in enumerate(maps)})
    graph = Graph(conversion.in_litert(lambda x: body(x, training=False)))
    blocks = {name: graph.parts(graph.outputs[name], name) for name in body.output}
    graph.outputs = {name: tensor for parts in blocks.values() for name, tensor in parts.items()}
    names = list(graph.outputs)

    graph, gains = backbone.quantised(graph, calibration_images(conversion.images))
    if conversion.quantize == "uint8":
        take_bytes(graph)
    plain = {name: _divided(graph, graph.outputs[name], x) for name, x in zip(names, gains, strict=True)}
    graph.outputs = {name: _joined(graph, [plain[part] for part in parts]) for name, parts in blocks.items()}
    return graph


def _divided(graph: Graph, tensor: int, gains: np.ndarray) -> int:
    result = graph.add_tensor(graph.shape(tensor), np.float32)
    factors = graph.add_constant((1 / gains).astype(np.float32))
    graph.add_operator("MUL", [tensor, factors], result, options("Mul"))
    return result


def _joined(graph: Graph, blocks: list[int]) -> int:
    if len(blocks) == 1:
        return blocks[0]
    channels = sum(graph.shape(block)[-1] for block in blocks)
    result = graph.add_tensor([*graph.shape(blocks[0])[:-1], channels], np.float32)
    graph.add_operator("CONCATENATION", blocks, result, options("Concatenation", axis=3))
    return result


def _solved(graph: Graph, shapes: Shapes, lessons: Lessons, classes: int) -> SolvedHead:
    """What the run has learnt as an exception, such as a mended false alarm, is again learnt as one."""
    task = lessons.task
    method = method_of(task)
    run = interpreter.Endpoint(graph.content())
    most = batches.most_in_a_batch(shapes, task)

    def maps_of(pixels: np.ndarray) -> Maps:
        outputs = [run(x[None].astype(run.inputs["pixels"]["dtype"])) for x in pixels]
        return [np.concatenate([each[name] for each in outputs]) for name in graph.outputs]

    def with_images(statistics: Any, images: Examples, may_be_picked: bool) -> Any:
        order, groups = batches.in_order(images, group_numbers(images), task)
        digests = np.array(images.digests)
        with console.progress("Solving the head", len(images), "image") as bar:
            for start, stop in batches.spans(groups[order], most):
                for found, pixels in images.batches(order[start:stop], stop - start):
                    batch = Batch(
                        maps_of(pixels), images.labels[found], digests[found], groups[found], may_be_picked
                    )
                    statistics = method.with_batch(statistics, batch, task)
                    bar.update(len(found))
        return statistics

    images = lessons.images
    with one_thread():
        usual = images.where(~lessons.has_picked)
        statistics = with_images(method.empty(shapes, task, classes), usual, may_be_picked=False)
        is_doubted = lessons.has_learnt & np.isin(images.digests, method.set_aside(statistics))
        if exceptions := images.where(lessons.has_picked | is_doubted):
            statistics = with_images(statistics, exceptions, may_be_picked=True)
        return method.solve(statistics, task, classes)


def _taking(source: float, target: float) -> Units:
    """What takes one threshold to the other. Where it can, it leaves the usual good part's score at 0."""
    factor = target / source if min(source, target) > _LEAST_RESCALED else 1.0
    return factor, target - factor * source


def _converted(head: PlaceHead, inputs: list[tf.TensorSpec], units: Units, conversion: Conversion) -> Graph:
    """The head alone, with its fault scores in these units."""
    maps = [keras.Input(spec.shape[1:]) for spec in inputs]
    model = keras.Model(tuple(maps), head.layers(maps))
    give_weights(model, head)
    factor, offset = units

    def forward(*maps: tf.Tensor) -> dict[str, tf.Tensor]:
        return {name: y if name == CLASS_LOGITS else factor * y + offset for name, y in model(maps).items()}

    litert.write_endpoint(model, forward, inputs, conversion.scratch / "head")
    return Graph(litert.convert(conversion.scratch / "head"))
