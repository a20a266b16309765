"""Tests between additive models, of which the larger can have fewer effective degrees of freedom."""

import numpy as np
import pandas as pd
import pytest

from glmform import anova, glm


@pytest.mark.parametrize(
    ("formula", "family"), [("y ~ s(x) + (1 | g)", "poisson"), ("y ~ s(x)", "negative_binomial")]
)
def test_modeled_overdispersion_is_the_larger_model_although_its_smooth_is_simpler(formula, family):
    rng, group = np.random.default_rng(0), np.arange(200) // 2
    data = pd.DataFrame({"g": group, "x": group / 100})
    data["y"] = rng.poisson(np.exp(2 + data.x + rng.normal(0, 0.7, 100)[group]))
    smaller, larger = glm("y ~ s(x)", data, "poisson"), glm(formula, data, family)
    assert larger.smooth_terms["edf"].item() + 1 < smaller.smooth_terms["edf"].item()
    for fits in ((smaller, larger), (larger, smaller)):
        assert anova(*fits)["Pr(>Chi)"].iloc[1] < 1e-10
