"""Checked against scikit-learn's network for accuracy, and against finite differences for the gradient."""

import numpy as np
import pandas as pd
import pytest
from sklearn.neural_network import MLPRegressor

from engine.learners.tabular_mlp import kernels
from tests.support.engine import run_job


def test_smooth_interaction_error_is_below_scikit_learn():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(2000, 5)), columns=list("abcde"))
    y = np.sin(2 * x["a"]) * x["b"] + 0.1 * rng.normal(size=2000)
    model = {"learner": "tabular_mlp", "params": {"n_steps": 1000}}
    predictions = (
        run_job(x.assign(y=y)[:1000], kind="fit", model=model).predict(x[1000:])["predicted"].to_numpy()
    )
    reference = MLPRegressor(hidden_layer_sizes=(32, 32), learning_rate_init=0.01, random_state=0).fit(
        x[:1000], y[:1000]
    )
    assert (
        np.mean((predictions - y[1000:]) ** 2)
        < np.mean((reference.predict(x[1000:]) - y[1000:]) ** 2)
        < 0.3 * y.var()
    )


@pytest.mark.parametrize(
    ("link", "n_scores"), [(kernels.IDENTITY, 1), (kernels.LOGISTIC, 1), (kernels.SOFTMAX, 3)]
)
def test_gradient_matches_finite_differences_of_weighted_loss(link, n_scores):
    rng = np.random.default_rng(0)
    shapes, sources = [(4, 2), (3, 2), (3, n_scores), (2,)], np.array([0, 1, 1])
    ends = np.cumsum([np.prod(shape) for shape in shapes])

    def split_layers(vector):
        return kernels.Layers(
            *(part.reshape(shape) for part, shape in zip(np.split(vector, ends[:-1]), shapes, strict=True))
        )

    x, weights = rng.normal(size=(6, 3)), rng.uniform(0.5, 2, 6)
    targets = np.eye(3)[np.arange(6) % 3][:, :n_scores]

    def compute_loss(vector):
        first, second, last, gains = split_layers(vector)
        z = x * gains[sources]
        for layer in (first, second):
            z = z @ layer[:-1] + layer[-1]
            z = z * (1 + z / np.sqrt(z**2 + 4)) / 2
        z = z @ last[:-1] + last[-1]
        total = [z[:, 0] ** 2 / 2, np.logaddexp(0, z[:, 0]), np.logaddexp.reduce(z, axis=1)][link]
        return np.mean(weights * (total - (targets * z).sum(axis=1)))

    parameters, vectors = rng.normal(size=ends[-1]), np.zeros((5, ends[-1]), np.float32)
    vectors[0] = parameters
    float32_arrays = (
        np.ascontiguousarray(array, np.float32) for array in (np.c_[x, np.ones(6)], targets, weights)
    )
    rows, adam = kernels.NetworkRows(*float32_arrays, sources, link), kernels.AdamState(*vectors, 0.01, 0.0)
    kernels.run_training_steps(
        rows, split_layers(adam.weights), split_layers(adam.gradient), adam, np.arange(6)[None], 0
    )
    expected = [
        (compute_loss(parameters + step) - compute_loss(parameters - step)) / 2e-6
        for step in 1e-6 * np.eye(len(parameters))
    ]
    np.testing.assert_allclose(adam.gradient, expected, rtol=1e-3, atol=1e-5)
