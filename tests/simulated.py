"""Simulated data and a textbook fitter that several test files share."""

import numpy as np
import pandas as pd


def mixed_data(rows, seed=0, levels=(3, 7, 20)):
    """Numbers x and z, factors a, b and c, an exposure, and count, binary and positive responses."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=rows), "z": rng.uniform(size=rows)})
    eta = 0.3 * data.x - 0.5 * data.z
    for name, count in zip("abc", levels, strict=True):
        codes = rng.permutation(np.arange(rows) % count)
        data[name] = pd.Categorical.from_codes(codes, [f"{name}{k:04d}" for k in range(count)])
        eta = eta + rng.normal(0, 0.2, count)[codes]
    data["exposure"] = rng.uniform(1, 4, rows)
    data["count"] = rng.poisson(data.exposure * np.exp(1 + eta))
    data["binary"] = rng.binomial(1, 1 / (1 + np.exp(-eta)))
    data["positive"] = rng.gamma(4, np.exp(eta) / 4)
    data["w"] = rng.integers(1, 4, rows)
    return data


def scoring_step(fit, y, weights=1.0):
    """Fisher's step from a fit, in standard errors, and those errors, by a dense QR of its model matrix."""
    matrix = fit.model_matrix().to_numpy()[:, fit.coef.notna()]
    eta, mu = fit.linear_predictor.to_numpy(), fit.fitted.to_numpy()
    slope = fit.link.slope(eta)
    root = np.sqrt(np.asarray(weights) * slope**2 / fit.family.variance(mu))
    q, r = np.linalg.qr(matrix * root[:, None])
    errors = np.linalg.norm(np.linalg.inv(r), axis=1) * np.sqrt(fit.dispersion)
    return np.linalg.solve(r, q.T @ (root * (np.asarray(y) - mu) / slope)) / errors, errors
