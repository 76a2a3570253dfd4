"""Tables for the penalized, kernel and neural learners, and references refitted on a job's own splits."""

import numpy as np
import pandas as pd

from tests.support.naive import build_design_matrix


def make_linear_table(n_rows, n_columns, n_classes=0, correlation=0.3, strength=2.0, mixed=False, seed=0):
    """Return a table whose first five columns determine `y`. `mixed` adds missing values, a category and weights."""
    rng = np.random.default_rng(seed)
    x = np.sqrt(1 - correlation) * rng.normal(size=(n_rows, n_columns))
    x += np.sqrt(correlation) * rng.normal(size=(n_rows, 1))
    signal = x[:, :5] @ rng.normal(size=(min(n_columns, 5), max(n_classes, 1))) * strength / 2
    frame = pd.DataFrame(x * np.linspace(0.5, 3, n_columns) + 1).add_prefix("x")
    if mixed:
        soil = rng.integers(3, size=n_rows)
        signal[:, 0] += soil
        frame["x0"] = frame["x0"].mask(rng.random(n_rows) < 0.1)
        frame = frame.assign(soil=np.array(["clay", "loam", "sand"])[soil], w=rng.lognormal(size=n_rows))
    noisy = signal + rng.gumbel(size=signal.shape)
    return frame.assign(y=noisy.argmax(axis=1) if n_classes else noisy[:, 0])


def get_roles(frame):
    task = "classification" if frame["y"].dtype.kind == "i" else "regression"
    return {"task": task} | ({"weight": "w"} if "w" in frame else {})


def fit_reference(estimator, frame, train, scale=True, **preprocessing):
    """Return `estimator` fitted on the `train` rows, and the design matrix of all rows."""
    weights = frame["w"].to_numpy()[train] if "w" in frame else np.ones(len(train))
    weights = weights / weights.mean()
    x = build_design_matrix(
        frame.drop(columns=["y", "w"], errors="ignore"), train, weights, scale=scale, **preprocessing
    )
    return estimator.fit(x[train], frame["y"].to_numpy()[train], sample_weight=weights), x


def compute_max_difference(job, estimator, frame, **preprocessing):
    """Return the largest difference of a job's out-of-fold predictions from `estimator`'s, in probability or SDs."""
    predictions, differences = job.predictions(), []
    for index, (train, _) in enumerate(job.splits):
        model, x = fit_reference(estimator, frame, train, **preprocessing)
        split_predictions = predictions[predictions["split"] == index]
        if hasattr(model, "classes_"):
            difference = split_predictions[
                [f"p_{label}" for label in model.classes_]
            ].to_numpy() - model.predict_proba(x[split_predictions["row"]])
        else:
            difference = (
                split_predictions["predicted"].to_numpy() - model.predict(x[split_predictions["row"]])
            ) / frame["y"].std()
        differences.append(np.abs(difference).max())
    return np.max(differences)


def compute_kkt_violation(frame, model, residuals, l1, l2):
    """Return the largest violation, per row, of the optimality conditions of an unscaled, unweighted linear model."""
    x, coefficients = frame.drop(columns="y").to_numpy(), model["coefficients"]
    by_output = coefficients.values() if isinstance(model["intercept"], dict) else [coefficients]
    coefficient_matrix = np.array([list(output.values()) for output in by_output])
    gradient = residuals.T @ (x - x.mean(axis=0)) + l2 * coefficient_matrix
    violations = np.where(
        coefficient_matrix != 0, np.abs(gradient + l1 * np.sign(coefficient_matrix)), np.abs(gradient) - l1
    )
    return max(violations.max(), np.abs(residuals.sum(axis=0)).max()) / len(x)
