"""The scikit-learn estimators."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars
import pytest
from pytest import approx
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from glmform import ElasticNet, GLMError, glm
from glmform.sklearn import GLMClassifier, GLMRegressor

PENALTY = ElasticNet(0.01, 0.5)


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=200), "g": rng.choice(list("abcdef"), 200)})
    frame["count"] = rng.poisson(np.exp(0.5 * frame.x + (frame.g < "c"))) * (rng.random(200) < 0.7)
    return frame.set_axis(rng.permutation(200))


@pytest.mark.filterwarnings("ignore::glmform.GLMWarning")
@parametrize_with_checks(
    [GLMRegressor(), GLMClassifier(), GLMRegressor(penalty=PENALTY), GLMClassifier(penalty=PENALTY)]
)
def test_estimator_passes_scikit_learns_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("~ x + g", {"penalty": PENALTY}),
        ("~ x + (1 | g)", {}),
        ("~ s(x, k = 4)", {}),
        ("~ x | g", {}),
        ("~ x + g", {"zero_inflation": "~ 1"}),
    ],
)
def test_regressor_reaches_the_model_class(data, formula, options):
    model = GLMRegressor(formula, "poisson", **options).fit(data[["x", "g"]], data["count"])
    assert model.predict(data[["x", "g"]]) == approx(
        glm(f"count {formula}", data, "poisson", **options).fitted.to_numpy()
    )


def test_ordinal_probabilities_follow_the_sorted_classes(data):
    data["grade"] = pd.cut(data["count"], [-1, 0, 2, 99], labels=["none", "few", "many"])
    model = GLMClassifier("~ x", "ordinal").fit(data[["x"]], data.grade)
    assert model.classes_.tolist() == ["few", "many", "none"]
    assert model.predict_proba(data[["x"]]) == approx(
        glm("grade ~ x", data, "ordinal").fitted[model.classes_].to_numpy()
    )
    with pytest.raises(GLMError, match="order"):
        model.fit(data[["x"]], data.grade.astype(str))


def test_sample_weight_and_a_column_named_y_reach_the_fit(data):
    weights = np.linspace(0.5, 2, 200)
    frame = polars.DataFrame({"y": data.x.to_numpy()})
    model = GLMRegressor().fit(frame, data["count"], sample_weight=weights)
    assert model.fit_.coef.tolist() == approx(glm("count ~ x", data, weights=weights).coef.tolist())


def test_pipeline_and_searches_run_with_several_jobs(data):
    features, target = data[["x"]].mask(data[["x"]] > 2), data["count"]
    pipeline = make_pipeline(SimpleImputer(), GLMRegressor(family="poisson"))
    penalties = [ElasticNet(10.0), PENALTY]
    search = GridSearchCV(pipeline, {"glmregressor__penalty": penalties}, cv=3, n_jobs=2).fit(
        features, target
    )
    assert search.best_params_ == {"glmregressor__penalty": PENALTY}
    assert cross_val_score(search.best_estimator_, features, target, cv=3, n_jobs=2).mean() == approx(
        search.best_score_
    )


def test_formula_with_a_response_is_an_error(data):
    with pytest.raises(GLMError, match="right side"):
        GLMRegressor("count ~ x").fit(data, data["count"])


def test_importing_glmform_does_not_import_scikit_learn():
    subprocess.run(
        [sys.executable, "-c", "import sys, glmform; assert 'sklearn' not in sys.modules"], check=True
    )


def test_grid_search_tunes_the_arguments_of_the_penalty(data):
    def search_grid(grid):
        search = GridSearchCV(make_pipeline(GLMRegressor(penalty="elastic_net")), grid, cv=2)
        return search.fit(data[["x", "g"]], data["count"]).cv_results_["mean_test_score"].tolist()

    expected = search_grid({"glmregressor__penalty": [ElasticNet(0.01, 0.5), ElasticNet(0.3, 0.5)]})
    assert search_grid({"glmregressor__penalty__strength": [0.01, 0.3]}) == expected
    with pytest.raises(GLMError, match="strength"):
        GLMRegressor(penalty="lasso").set_params(penalty__alpha=1)
    with pytest.raises(GLMError, match="penalty is None"):
        GLMRegressor().set_params(penalty__strength=1)


@pytest.mark.parametrize(
    ("estimator_class", "family"),
    [(GLMRegressor, "poisson"), (GLMClassifier, "multinomial"), (GLMClassifier, "ordinal")],
)
def test_penalized_estimator_gives_an_unseen_level_zero_coefficients(data, estimator_class, family):
    data = data.assign(k=np.arange(200) % 4)
    is_training, y = (data.g != "c") & (data.k != 2), data["count"].clip(upper=2)
    estimator = estimator_class("~ x * g + g:factor(k)", family, penalty=PENALTY)
    predict = getattr(estimator, "predict_proba", estimator.predict)
    estimator.fit(data, y, sample_weight=1 * is_training)
    expected = predict(data)
    estimator.fit(data[is_training], y[is_training])
    assert predict(data) == approx(expected, abs=1e-5)


def test_unseen_level_is_zero_only_in_a_penalized_factor(data):
    training, new = data[data.g != "c"], pd.DataFrame({"x": [1.0, 1.0], "g": ["c", None]})
    fit = glm("count ~ x + g", training, penalty=PENALTY)
    assert fit.predict(new, unseen="zero").tolist() == approx([fit.coef[:2].sum(), np.nan], nan_ok=True)
    with pytest.raises(GLMError, match="did not see"):
        fit.update(penalty=ElasticNet(0.1, unpenalized="g")).predict(new, unseen="zero")
    with pytest.raises(GLMError, match="needs a fit with penalty="):
        fit.update(penalty=None).predict(new, unseen="zero")
