"""A user's script, which mypy checks and nothing runs. An unused `type: ignore` is an error."""

from typing import assert_type

import pandas as pd

from glmform import Fit, Table, anova, glm

data = pd.DataFrame({"y": [1, 0, 4, 9], "x": [1, 2, 3, 4]})
fit = glm("y ~ x", data, "negative_binomial", na_action="raise")

assert_type(fit.update(". ~ 1"), Fit)
assert_type(fit.coef, pd.Series)
assert_type(fit.predict(data), pd.Series)
assert_type(fit.predict(data, interval="confidence"), pd.DataFrame)
assert_type(anova(fit, test="LRT"), Table)
shape_parameters: list[float | None] = [fit.family.theta, fit.family.power]

glm("y ~ x", data, method="bayes")  # type: ignore[arg-type]
fit.residuals("standardized")  # type: ignore[arg-type]
print(fit.params)  # type: ignore[attr-defined]
