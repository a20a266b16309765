"""Each model class gives one fit from every kind of input; each pair of features fits or is rejected."""

from itertools import combinations

import dask.dataframe as dd
import polars as pl
import pyarrow as pa
import pytest
from class_examples import DATA, MODELS, fit_class, get_fit
from pytest import approx

from glmform import ElasticNet, GLMError, SurveyDesign, WorkingCorrelation, glm


def write_parquet(directory):
    DATA.to_parquet(directory / "rows.parquet", row_group_size=250)
    return directory / "rows.parquet"


INPUTS = {
    "shuffled": lambda directory: DATA.sample(frac=1, random_state=0),
    "dict": lambda directory: {name: column.tolist() for name, column in DATA.items()},
    "polars": lambda directory: pl.from_pandas(DATA),
    "arrow": lambda directory: pa.Table.from_pandas(DATA),
    "parquet": write_parquet,
    "lazy_polars": lambda directory: pl.scan_parquet(write_parquet(directory)),
    "dask": lambda directory: dd.from_pandas(DATA, npartitions=2),
}


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("name", MODELS)
def test_input_kind_does_not_change_the_estimates(name, kind, tmp_path):
    actual, expected = fit_class(name, INPUTS[kind](tmp_path)), get_fit(name)
    assert actual.coef.to_dict() == approx(expected.coef.to_dict(), rel=1e-4, abs=1e-6)
    assert actual.nobs == expected.nobs


FEATURES = {
    "random": (" + (1 | site)", {}),
    "smooth": (" + s(z, k = 5)", {}),
    "strata": (" + strata(site)", {}),
    "absorbed": (" | site", {}),
    "penalty": ("", {"penalty": ElasticNet(0.001)}),
    "firth": ("", {"method": "firth"}),
    "correlation": ("", {"correlation": WorkingCorrelation("exchangeable", "site")}),
    "design": ("", {"design": SurveyDesign("w", "site")}),
    "ordinal": ("", {"family": "ordinal"}),
}
SUPPORTED_PAIRS = [
    ("random", "smooth"),
    *((name, "ordinal") for name in ("random", "smooth", "penalty", "design")),
]


def fit_features(*names):
    formula = "event ~ x + g" + "".join(FEATURES[name][0] for name in names)
    return glm(
        formula,
        DATA,
        **{"family": "binomial"} | {k: v for name in names for k, v in FEATURES[name][1].items()},
    )


@pytest.mark.parametrize(
    "pair", [pair for pair in combinations(FEATURES, 2) if pair not in SUPPORTED_PAIRS], ids="-".join
)
def test_unsupported_pair_error_gives_the_reason_and_an_alternative(pair):
    with pytest.raises(GLMError, match=r"cannot have both .* because .* Remove one of them, or"):
        fit_features(*pair)


@pytest.mark.parametrize("name", [first for first, second in SUPPORTED_PAIRS if second == "ordinal"])
def test_ordinal_model_of_two_levels_is_the_logit_under_each_feature(name):
    assert fit_features(name, "ordinal").coef["x"] == approx(fit_features(name).coef["x"], rel=1e-3)
