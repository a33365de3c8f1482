"""The trials of the MobileNet peers' rates. They run in this process, since none is timed."""

from functools import partial

import keras
import msgspec

from benchmarks import rates, stock
from benchmarks.rows import Measures
from benchmarks.workshop import Workshop

_SIDE = 96
_IMAGES = 500
_EPOCHS = 3


def mobilenet_peers(shop: Workshop) -> None:
    for data in shop.sets:
        classes = len(list((shop.folders.whole(data.name) / "train").iterdir()))
        folder = shop.folders.held_out(data.name, _IMAGES // classes, _IMAGES // classes)
        train = stock.read(folder / "train", _SIDE)
        held_out = stock.read(folder / "test", _SIDE)
        model = keras.saving.load_model(shop.pretrained(rates.MOBILE, _SIDE, folder))
        weights = model.get_weights()
        cached = stock.features(model, train), stock.features(model, held_out)
        rates.search(data.name, "frozen", 1e-2, partial(_frozen, model, weights, *cached))
        rates.search(data.name, "mobilenet", 1e-3, partial(_fine_tuned, model, weights, train, held_out))


def _frozen(
    model: keras.Model, weights: list, train: stock.Images, held_out: stock.Images, rate: float
) -> Measures:
    keras.utils.set_random_seed(0)
    model.set_weights(weights)
    return _scored(stock.train_last_layer(model, train, rate, rates.HEAD_EPOCHS), train, held_out)


def _fine_tuned(
    model: keras.Model, weights: list, train: stock.Images, held_out: stock.Images, rate: float
) -> Measures:
    keras.utils.set_random_seed(0)
    model.set_weights(weights)
    stock.fine_tune(model, train, rate, _EPOCHS)
    return _scored(model, train, held_out)


def _scored(model: keras.Model, train: stock.Images, held_out: stock.Images) -> Measures:
    scores = stock.score(model, held_out)
    return msgspec.convert({**scores, "input_size": _SIDE, "train_examples": len(train[1])}, Measures)
