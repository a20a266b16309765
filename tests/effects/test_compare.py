import numpy as np
import pytest
from effects_data import DATA
from pytest import approx

from glmform import GLMError, compare, glm, load


def test_each_model_has_a_column():
    small, large = glm("y ~ x", DATA, "poisson"), glm("y ~ g + x", DATA, "poisson").robust()
    table = compare(small, large, names=["crude", "<adjusted>"])
    frame = table.to_frame()
    assert frame.loc[("x", "se")].tolist() == [small.se["x"], large.se["x"]]
    assert np.isnan(frame.loc[("gb", "estimate"), "crude"])
    assert frame.loc[("Delta AIC", "fit")].tolist() == approx([0, large.aic - small.aic])
    assert f"{large.aic:.2f}" in str(table) and "HC3" in str(table)
    assert "&lt;adjusted&gt;" in table.to_html()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("y ~ offset(log(pop))", DATA, "poisson", None), ("y / pop ~ x", DATA, "poisson", "pop")),
        (
            ("cbind(s, trials - s) ~ 1", DATA, "binomial", None),
            ("s / trials ~ x", DATA, "binomial", "trials"),
        ),
        (("cost ~ x", DATA, "gamma", None), ("cost ~ z", DATA[::-1], "gaussian", None)),
        (("y ~ x", DATA, "poisson", None), ("y ~ x", DATA, "negative_binomial", None)),
    ],
)
def test_likelihoods_of_the_same_outcomes_are_ranked(first, second):
    fits = [glm(*arguments, weights=weights) for *arguments, weights in (first, second)]
    assert "Delta AIC" in str(compare(*fits))


ZERO_ROWS = DATA.index[DATA.b == 0]


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        (("cost ~ x", DATA), ("cost ~ x", DATA[1:]), "different rows"),
        (
            ("b ~ x", DATA.drop(ZERO_ROWS[0]), "binomial"),
            ("b ~ z", DATA.drop(ZERO_ROWS[1]), "binomial"),
            "different rows",
        ),
        (("cost ~ x", DATA), ("log(cost) ~ x", DATA), "different scales"),
        (("y ~ x", DATA, "poisson"), ("y ~ x", DATA), "probability of counts"),
        (("y ~ x", DATA, "poisson"), ("y ~ x", DATA, "quasipoisson"), "no finite likelihood"),
        (("I(cost * b) ~ x", DATA, "tweedie"), ("I(cost * b) ~ x", DATA), "probability at zero"),
    ],
)
@pytest.mark.filterwarnings("ignore::glmform.BoundaryWarning")
def test_incomparable_likelihoods_are_not_ranked(first, second, reason):
    table = compare(glm(*first), glm(*second))
    assert "Delta AIC" not in str(table) and reason in " ".join(table.notes)


def test_a_saved_model_is_shown_but_not_ranked(tmp_path):
    fit = glm("y ~ x", DATA, "poisson")
    fit.save(tmp_path / "fit.json")
    table = compare(fit, load(tmp_path / "fit.json"))
    assert table["Model 1"].tolist() == table["Model 2"].tolist() and "saved model" in table.notes[1]


def test_invalid_fits_and_names_raise():
    fit = glm("y ~ 0", DATA, "poisson")
    assert "AIC" in str(compare(fit))
    for fits, names in [((), None), (([fit, fit],), None), ((fit, fit), ["a"]), ((fit, fit), ["a", "a"])]:
        with pytest.raises(GLMError):
            compare(*fits, names=names)
