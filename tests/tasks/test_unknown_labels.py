"""A label of several that nobody has stated counts neither for a model nor against it."""

import keras
import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn import metrics

from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.data.targets import as_task
from elastic_keras.tasks.calibration import RIDGE_SCALES
from elastic_keras.tasks.multilabel import MULTILABEL, UNKNOWN


def partly_known(seed=0, count=300):
    rng = np.random.default_rng(seed)
    truth = (rng.random((count, 3)) < [0.5, 0.3, 0.2]).astype(np.int8)
    logits = 2 * truth - 1 + rng.normal(size=truth.shape)
    known = rng.random(truth.shape) < [1, 0.7, 0.4]
    return logits, np.where(known, truth, UNKNOWN).astype(np.int8), known


@pytest.mark.parametrize("seed", range(3))
def test_each_label_is_scored_on_its_known_rows(seed):
    logits, labels, known = partly_known(seed)
    columns = [(labels[rows, n], logits[rows, n]) for n, rows in enumerate(known.T)]
    found = MULTILABEL.summary(logits, labels)
    expected = np.mean([metrics.average_precision_score(*column) for column in columns])
    assert found["mean_average_precision"] == pytest.approx(expected)
    assert found["macro_f1"] == pytest.approx(np.mean([metrics.f1_score(y, s > 0) for y, s in columns]))
    assert MULTILABEL.counts(labels, 3).tolist() == [y.sum() for y, _ in columns]
    assert np.array_equal(MULTILABEL.known(labels), known)
    assert MULTILABEL.encoded(labels, 3)[~known[:, 2], 2] == pytest.approx(columns[2][0].mean())


def test_nothing_depends_on_the_logit_of_an_unknown_entry():
    logits, labels, known = partly_known()
    other = np.where(known, logits, 9.0)
    assert MULTILABEL.scorecard(logits, labels, "abc") == MULTILABEL.scorecard(other, labels, "abc")
    assert MULTILABEL.thresholds(logits, labels) == MULTILABEL.thresholds(other, labels)
    np.testing.assert_allclose(
        *(MULTILABEL.calibration(each, labels, RIDGE_SCALES) for each in (logits, other))
    )


def test_the_losses_equal_stock_keras_on_the_known_entries():
    logits, labels, known = partly_known(count=20)
    stock = keras.losses.BinaryCrossentropy(from_logits=True, label_smoothing=0.1)
    expected = float(stock(labels[known][:, None], logits[known][:, None])) * known.mean()
    assert MULTILABEL.loss(logits, labels, 0.1) == pytest.approx(expected, rel=1e-5)
    targets = MULTILABEL.targets(labels, 3, 0.1)
    for from_logits, outputs in ((True, logits), (False, MULTILABEL.probabilities(logits))):
        loss = keras.losses.get(MULTILABEL.keras_objective(0.1, from_logits)[0])
        assert float(loss(targets, outputs)) == pytest.approx(expected, rel=1e-4)

    def summed(flat):
        return MULTILABEL.summed_loss_and_gradient(flat.reshape(logits.shape), labels)

    slopes = approx_fprime(logits.ravel(), lambda flat: summed(flat)[0])
    np.testing.assert_allclose(summed(logits)[1].ravel(), slopes, atol=1e-4)


def test_labels_that_a_table_lacks_are_unknown_and_stay_so_in_text():
    names = ["miner", "phoma", "rust"]
    wider = MULTILABEL.renumbered(np.array([[1, 0], [0, 0], [0, 1]], np.uint8), ["Rust", "miner"], names)
    assert wider.tolist() == [[0, UNKNOWN, 1], [0, UNKNOWN, 0], [1, UNKNOWN, 0]]
    rows = Examples(["a", "b", "c"], [None] * 3, np.arange(3))
    read = as_task(Dataset(MULTILABEL.texts(wider, names), rows, None, None), "multilabel")
    assert read.class_names == names and np.array_equal(read.train.labels, wider)
