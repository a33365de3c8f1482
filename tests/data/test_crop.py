from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from elastic_keras import ElasticError
from elastic_keras.common.crop import Crop
from elastic_keras.common.geometry import Size
from elastic_keras.data import sizes, sources


@pytest.mark.parametrize("text", ["20,10,100,50", "(20, 10, 100, 50)", "0.1,0.1,0.5,.5", "10%,10%,50%,50%"])
def test_a_crop_is_in_pixels_or_in_shares(text):
    assert Crop.parse(text).box(Size(100, 200)) == (20, 10, 100, 50)


@pytest.mark.parametrize(
    "text",
    ["", "1,2,3", "a,b,c,d", "50,0,20,9", "-1,0,5,5", "0,0,nan,1", "0,0,inf,1", "0.5,0,9,9", "0%,0,9,9"],
)
def test_a_bad_crop_is_refused(text):
    with pytest.raises(ElasticError, match="crop must be"):
        Crop.parse(text)


def test_a_data_set_shows_the_crop_of_each_upright_image_at_any_size():
    stored = Image.fromarray(np.random.default_rng(0).integers(0, 255, (60, 90, 3), np.uint8))
    turned = Image.Exif()
    turned[0x0112] = 6
    for name in "ab":
        Path("d", name).mkdir(parents=True)
        stored.save(f"d/{name}/photo.jpg", exif=turned)
    part = ImageOps.exif_transpose(Image.open("d/a/photo.jpg")).crop((10, 40, 30, 80))
    data = sources.load("d", None, 8, split="as given", crop=Crop(10, 40, 30, 80))
    for side, examples in ((8, data.train), (16, sizes.at_size(data.train, 16))):
        np.testing.assert_array_equal(examples.loaders[0](), part.resize((side, side), Image.BILINEAR))
    assert sizes.usual_aspect(data.train) == 0.5
    with pytest.raises(ElasticError, match="reaches beyond an image of 60x90"):
        list(sources.load("d", None, 8, split="as given", crop=Crop(0, 0, 90, 60)).train.batches([0, 1], 2))
