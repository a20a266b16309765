"""The default tests of the terms of a linear mixed model."""

import numpy as np
import pandas as pd
import pytest

from glmform import anova, glm


@pytest.mark.parametrize("test", [None, "F"])
def test_a_group_level_term_has_the_exact_f_test_of_the_group_means(test):
    rng, group = np.random.default_rng(0), np.repeat(np.arange(9), 5)
    data = pd.DataFrame({"g": group, "arm": group % 3, "y": 2 * rng.normal(size=9)[group]})
    data["y"] += rng.normal(size=45)
    fit = glm("y ~ factor(arm) + (1 | g)", data)
    expected = glm("y ~ factor(arm)", data.groupby("g").mean()).drop1()["Pr(>F)"].iloc[-1]
    for table in (anova(fit, test=test), fit.drop1(test=test)):
        assert table["Pr(>F)"].iloc[-1] == pytest.approx(expected, rel=1e-3)
