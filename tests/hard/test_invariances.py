"""Changes to the data that must not change the model."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from simulated import mixed_data

from glmform import glm
from glmform.design import layout

property_settings = settings(max_examples=25, derandomize=True, deadline=None, database=None)
seeds = st.integers(0, 10**6)
models = st.sampled_from(
    [
        ("count ~ x + a * z + offset(log(exposure))", "poisson", "log"),
        ("binary ~ x + z + b", "binomial", "cloglog"),
        ("positive ~ x + z + a", "gamma", "log"),
        ("positive ~ z + x + c", "gaussian", "identity"),
    ]
)


def fit_model(model, data):
    return glm(model[0], data, model[1], link=model[2], weights="w")


def collect_statistics(fit):
    return [*(fit.coef / fit.se), fit.deviance, fit.null_deviance, fit.aic]


@property_settings
@given(models, seeds)
def test_row_order_does_not_change_the_fit(model, seed):
    data = mixed_data(400, seed)
    shuffled = data.sample(frac=1, random_state=seed)
    assert collect_statistics(fit_model(model, shuffled)) == approx(
        collect_statistics(fit_model(model, data)), rel=1e-7
    )


@property_settings
@given(models, seeds, st.integers(-15, 15), st.integers(-15, 15))
def test_column_units_do_not_change_the_fit(model, seed, x_power, z_power):
    data = mixed_data(400, seed)
    scaled = data.assign(x=data.x * 10.0**x_power, z=data.z * 10.0**z_power)
    assert collect_statistics(fit_model(model, scaled)) == approx(
        collect_statistics(fit_model(model, data)), rel=1e-7
    )


@property_settings
@given(seeds, st.sampled_from(["logit", "probit", "cauchit"]))
def test_grouping_binomial_rows_does_not_change_the_fit(seed, link):
    data = mixed_data(600, seed)
    grouped = data.groupby(["a", "b"]).binary.agg(s="sum", n="size").reset_index()
    single = glm("binary ~ a + b", data, "binomial", link=link)
    fit = glm("cbind(s, n - s) ~ a + b", grouped, "binomial", link=link)
    assert [*fit.coef, *fit.se] == approx([*single.coef, *single.se], rel=1e-7)
    assert fit.null_deviance - fit.deviance == approx(single.null_deviance - single.deviance)


@property_settings
@given(models, seeds, st.integers(7, 300))
def test_block_size_and_layout_do_not_change_the_fit(model, seed, block_rows):
    data = mixed_data(400, seed)
    expected = fit_model(model, data)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layout, "DENSE_ENTRIES", 0)
        patch.setattr(layout, "CACHED_ENTRIES", 0)
        patch.setattr(layout.DesignLayout, "block_rows", property(lambda _: block_rows))
        fit = fit_model(model, data)
        assert len(fit._model.blocks.partitions) > 1
        assert collect_statistics(fit) == approx(collect_statistics(expected), rel=1e-7)
        pd.testing.assert_series_equal(fit.residuals(), expected.residuals())


@property_settings
@given(models, seeds)
def test_rows_of_zero_weight_do_not_change_the_fit(model, seed):
    data = mixed_data(400, seed)
    padded = pd.concat([data, data.head(30).assign(w=0, x=1e6 * np.sign(data.x))])
    assert collect_statistics(fit_model(model, padded)) == approx(
        collect_statistics(fit_model(model, data)), rel=1e-7
    )
