"""With many rows, refits by the chord method agree with fits from scratch."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from glmform import anova, glm

TERMS = ["x", "g", "z", "rare"]


@pytest.mark.parametrize("effect", [0.1, 1.5])
@pytest.mark.parametrize(
    ("family", "link"),
    [("poisson", "log"), ("binomial", "probit"), ("gamma", "inverse"), ("gaussian", "identity")],
)
def test_chord_method_refits_match_independent_fits(family, link, effect):
    rng, n = np.random.default_rng(3), 3000
    x, g = rng.uniform(-2, 2, n), rng.integers(4, size=n)
    mean = np.exp(effect * (x + (g == 1)))
    y = {"poisson": rng.poisson(mean), "binomial": rng.random(n) < mean / (1 + mean)}.get(
        family, rng.gamma(3, mean)
    )
    data = pd.DataFrame(
        {"y": y, "x": x, "g": g.astype(str), "z": x + rng.normal(size=n), "rare": np.arange(n) < 12}
    )
    data["g"] = "level" + data.g

    def fit_terms(terms, **options):
        return glm(" + ".join(["y ~ 1", *terms]), data, family, link=link, weights="1 + (z > 0)", **options)

    full = fit_terms(TERMS)
    leading, dropped = (
        [fit_terms(TERMS[:k]) for k in range(5)],
        [fit_terms([t for t in TERMS if t != u]) for u in TERMS],
    )
    table = anova(full, test="Rao")
    assert table["Resid. Dev"].tolist() == approx([f.deviance for f in leading], rel=1e-11)
    assert table["Rao"].tolist()[1:] == approx(anova(*leading, test="Rao")["Rao"].tolist()[1:], rel=1e-6)
    assert full.drop1()["Deviance"].tolist()[1:] == approx([f.deviance for f in dropped], rel=1e-11)
    critical = (full.confint(method="wald").loc["z"].iloc[1] - full.coef["z"]) / full.se["z"]
    for limit in full.confint(parm="z").iloc[0]:
        restricted = fit_terms(["x", "g", "rare"], offset=limit * data.z)
        assert (restricted.deviance - full.deviance) / full.dispersion == approx(critical**2, rel=1e-6)
