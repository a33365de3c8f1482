"""A run whose task looks at each place of an image: its input's size, and its stored model."""

from dataclasses import replace

import elastic_keras
from elastic_keras.backbones.records import SOURCES, model_names
from elastic_keras.common import console
from elastic_keras.common.geometry import Size
from elastic_keras.common.tiles import Tiles
from elastic_keras.data.examples import Examples
from elastic_keras.data.sizes import usual_aspect, usual_side
from elastic_keras.errors import ElasticError
from elastic_keras.features.places import PlaceTaps
from elastic_keras.heads.linear import one_thread
from elastic_keras.networks.place_model import PlaceModel, has_head
from elastic_keras.recipes.leeway import affordable_side
from elastic_keras.recipes.options import Options
from elastic_keras.recipes.places.method import method_of
from elastic_keras.runs.places_file import PlacesFile
from elastic_keras.runs.pretrained import Pretrained
from elastic_keras.runs.results import Run
from elastic_keras.runs.settings import Given, Settings
from elastic_keras.session.session import Session
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.task import Task

_SMALLEST_SIDE = 64
_SIDE_STEP = 32


def for_places(
    pretrained: Pretrained, task: Task, train: Examples, options: Options, session: Session, any_size: bool
) -> Pretrained:
    """In the shape of the training images, which must be files. With `any_size`, the task sets the size."""
    method = method_of(task)
    if pretrained.own and (size := pretrained.own.size):
        return replace(pretrained, shape=size, places=method.taps_for(train, size, task))
    with session.clock.during("reading"):
        aspect = 1.0 if pretrained.record.needs_square else usual_aspect(train)
        side = pretrained.side
        if any_size and session.plan.start:
            side = session.plan.start.input_size
        elif any_size:
            sides = range(_SMALLEST_SIDE, method.side_for(train, usual_side(train)) + 1, _SIDE_STEP)
            side = affordable_side(pretrained.name, sides, len(train), options)
    size = Size.shaped(side, aspect)
    taps = method.taps_for(train, size, task)
    tiles = Tiles.covering(size)
    in_tiles = ""
    if method.may_tile and len(tiles) > 1 and not pretrained.record.needs_square:
        taps = replace(taps, tiles=tiles)
        size = tiles.tile
        in_tiles = f", in {len(tiles)} tiles of {size} px"
    pretrained = replace(pretrained, side=side, shape=size, places=taps)
    console.say(f"Using {pretrained.name} at {pretrained.image_size} px{in_tiles}.")
    return pretrained


def noting(taps: PlaceTaps | None, settings: Given) -> Given:
    """With what `taps_of` needs."""
    if taps is None:
        return settings
    tiles = [taps.tiles.rows, taps.tiles.columns] if taps.tiles else None
    return replace(settings, strides=list(taps.strides), tiles=tiles)


def taps_of(run: Run) -> PlaceTaps:
    settings = run.settings
    task = TASKS.of(run.result)
    taps = method_of(task).taps(task)
    tiles = Tiles.of_image(settings.size, *settings.tiles) if settings.tiles else None
    return replace(taps, strides=tuple(settings.strides or taps.strides), tiles=tiles)


def named_backbone(run: Run, taps: PlaceTaps) -> Pretrained | None:
    """The run's, if it is as it was pretrained. Any other is only in the run's model."""
    then = run.settings
    if then.model not in model_names() or then.weights not in SOURCES or run.result.has_light_head:
        return None
    pretrained = Pretrained.open(Settings(model=then.model, weights=then.weights, input_size=then.side))
    return replace(pretrained, shape=taps.tiles.tile if taps.tiles else then.size, places=taps)


def stored_model(run: Run, batch_size: int) -> PlaceModel | None:
    """The run's, without TensorFlow. Its backbone must be stored, and its statistics must give its head."""
    result = run.result
    task = TASKS.of(result)
    method = method_of(task)
    taps = taps_of(run)
    pretrained = named_backbone(run, taps)
    if not (pretrained and pretrained.is_stored and result.version == elastic_keras.__version__):
        return None
    try:
        statistics = PlacesFile.read(run).learnt.statistics
    except ElasticError:  # model.keras does without that file
        return None
    with one_thread():
        head = method.solve(statistics, task, len(result.class_names)).head
    if not has_head(run.model_file, head):
        return None
    network = pretrained.network(result.class_names, Options())
    return PlaceModel(network, taps, network.place_extractor(taps, batch_size), head, task)
