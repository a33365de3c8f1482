"""Whether mirroring an image keeps its label, as far as the data can show.

If it does, an image is as likely as its mirror image, so what mirroring changes in the features points either
way at random. If left arrows become right ones, the changes within each of those classes agree. Pairing each
image with its own mirror image cancels everything else, so this shows even where a head fails.
"""

import numpy as np

_LEAST_AGREEMENT = 0.05
_STANDARD_ERRORS = 4.0


def mirroring_matters(plain: np.ndarray, mirrored: np.ndarray, classes: np.ndarray) -> bool:
    change = (mirrored - plain).reshape(len(plain), -1).astype(np.float32)
    if np.abs(change).max() <= 1e-4 * np.abs(plain).max():
        return False
    change -= change.mean(axis=0)  # what it does to every class alike cannot confuse them
    spread = change.std(axis=0)
    change /= spread + 0.3 * spread.mean() + 1e-30
    change /= np.linalg.norm(change, axis=1, keepdims=True) + 1e-30
    members = (change[classes == number] for number in np.unique(classes))
    cosines = [(rows @ rows.T)[np.triu_indices(len(rows), 1)] for rows in members]
    return any(
        found.sum() > max(_LEAST_AGREEMENT * len(found), _STANDARD_ERRORS * float(np.linalg.norm(found)))
        for found in [*cosines, np.concatenate(cosines)]
    )
