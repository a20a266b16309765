"""Level "1" of the factor q and the variable q1 give two coefficients one name."""

import numpy as np
import pandas as pd
import pytest

from glmform import GLMError, anova, glm, step


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, q = rng.normal(size=3000), np.arange(3000) % 3
    y = rng.poisson(np.exp(0.1 * x + 0.1 * (q == 1)))
    return pd.DataFrame({"y": y, "x": x, "q1": x, "q": pd.Categorical(q)})


@pytest.mark.parametrize(
    "build_table",
    [
        lambda fit, name: anova(fit(f"y ~ {name}").robust(), fit(f"y ~ q + {name}").robust()),
        lambda fit, name: anova(fit("y ~ q"), fit(f"y ~ {name} + q"), test="Wald"),
        lambda fit, name: anova(fit(f"y ~ q + {name}"), test="Rao"),
        lambda fit, name: fit(f"y ~ q + {name}").drop1(),
        lambda fit, name: fit(f"y ~ {name}").add1("q"),
        lambda fit, name: step(fit(f"y ~ q * {name}")).steps,
    ],
)
def test_tables_do_not_depend_on_the_names(data, build_table):
    actual, expected = (
        build_table(lambda formula: glm(formula, data, "poisson"), name).to_frame().select_dtypes("number")
        for name in ("q1", "x")
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-8)


def test_an_ambiguous_name_is_rejected_and_a_position_is_accepted(data):
    fit = glm("y ~ q + q1", data, "poisson")
    for run_method in (lambda: fit.wald_test("q1 = 0"), lambda: fit.confint(parm="q1")):
        with pytest.raises(GLMError, match=r"'q1'.* is ambiguous"):
            run_method()
    assert fit.wald_test("q2")["Df"][2] == 1
    expected = glm("y ~ q + x", data, "poisson").confint(parm=["x", "q"])
    np.testing.assert_allclose(fit.confint(parm=[3, "q"]), expected)
