"""A small model that stands in for a pretrained one."""

import helpers


def convnet(*args, **kwargs):
    """Its normalisation has statistics, which training must keep."""
    model = helpers.convnet(*args, **kwargs)
    norm = model.get_layer("base").get_layer("norm")
    norm.moving_mean.assign_add([0.01] * 8)
    return model
