"""Fixed augmentations of a batch of images."""

import numpy as np

_MAX_SHIFT = 1 / 8  # of the image's side


def view(images: np.ndarray, number: int, draws: np.ndarray) -> np.ndarray:
    """Odd views are mirrored, and from the third on they are shifted.

    `draws` holds two uniform random numbers per image.
    """
    if number % 2:
        images = images[:, :, ::-1]
    if number < 2:
        return images
    height, width = images.shape[1:3]
    rows = int(height * _MAX_SHIFT)
    columns = int(width * _MAX_SHIFT)
    padded = np.pad(images, [(0, 0), (rows, rows), (columns, columns), (0, 0)], mode="reflect")
    corners = (draws * [2 * rows + 1, 2 * columns + 1]).astype(int)
    return np.stack(
        [x[top : top + height, left : left + width] for x, (top, left) in zip(padded, corners, strict=True)]
    )
