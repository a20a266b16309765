"""Functions from rms, dplyr and lubridate, `lump`, and matrices as terms and responses."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from encoded import PartitionedSource, build_model_matrix, build_new_matrix, encode_data
from numpy.testing import assert_allclose

from glmform import DataError, FormulaError, GLMWarning, glm, load

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "package_functions.json").read_text())
for_each_case = pytest.mark.parametrize("case", REFERENCE["cases"], ids=lambda case: case["formula"])


@pytest.fixture(scope="module")
def data():
    table = pd.DataFrame(REFERENCE["data"])
    return table.assign(
        time=pd.to_datetime(table.time).dt.tz_convert("Pacific/Auckland"),
        f=pd.Categorical(table.g, ["c", "a", "b"]),
        h=pd.Categorical(np.where(table.few > 3, "z", "a"), ["z", "a"]),
        y=np.random.default_rng(0).normal(size=len(table)),
    )


def save_and_load(fit):
    file = io.StringIO()
    fit.save(file)
    return load(io.StringIO(file.getvalue()))


@for_each_case
@pytest.mark.parametrize("is_partitioned", [False, True])
def test_model_matrix_matches_r(case, data, is_partitioned):
    source = PartitionedSource([data[:0], data[:1], data[1:50], data[50:]]) if is_partitioned else data
    actual = build_model_matrix(case["formula"], source)
    assert (list(actual.columns), len(actual)) == (case["names"], case["row_count"])
    assert_allclose(actual.loc[case["rows"]], case["matrix"], rtol=1e-9, atol=1e-10)
    assert_allclose(actual.sum(), case["sums"], rtol=1e-9, atol=1e-9)


@for_each_case
def test_loaded_model_predicts_single_rows_as_fitted(case, data):
    fit = glm(f"y ~ {case['formula']}", data)
    loaded = save_and_load(fit)
    for row in case["rows"][:3]:
        assert loaded.predict(data.loc[row].to_dict()).item() == pytest.approx(fit.fitted[row])


@pytest.mark.parametrize("formula", ["rcs(x, 4)", "rcs(both, 5)", "rcs(short, 3)", "lump(score, 14)"])
def test_frequencies_count_as_repeated_rows(data, formula):
    data = data.assign(n=np.arange(len(data)) % 3)
    expected = build_model_matrix(formula, data.loc[data.index.repeat(data.n)])
    pd.testing.assert_frame_equal(
        build_model_matrix(formula, data, frequencies="n"), expected.groupby(level=0).first()
    )


def test_rcs_is_linear_far_beyond_the_last_knot(data):
    rows = build_new_matrix(
        encode_data("rcs(x, c(1, 2, 4))", data).encoding, {"x": [4, 5, 1e9 + 4]}
    ).to_numpy()
    assert_allclose(rows[2] - rows[0], 1e9 * (rows[1] - rows[0]), rtol=1e-12)


def test_rcs_has_exact_marginal_effects(data):
    fit = glm("y ~ rcs(x, 4)", data)
    differences = fit.predict({"x": data.x + 1e-5}) - fit.predict({"x": data.x - 1e-5})
    assert fit.marginal_effects()["estimate"].iloc[0] == pytest.approx(differences.mean() / 2e-5, rel=1e-6)


@pytest.mark.parametrize(
    ("formula", "error_type", "message"),
    [
        ("rcs(x, 2)", FormulaError, "from 3"),
        ("rcs(x, c(1, 2, 2))", FormulaError, "finite knots"),
        ("rcs(few %% 4, 4)", DataError, "fewer than 3 distinct knots"),
        ("year(x)", DataError, "numeric"),
        ("month(g)", DataError, "2024-01-31"),
        ("as.Date(flag, '%d/%m/%Y')", DataError, "does not match"),
        ("paste(g, collapse = '')", FormulaError, "collapse"),
        ("lump(g)", FormulaError, "min_count"),
        ("lump(g, 1000)", DataError, "largest has"),
    ],
)
def test_invalid_call_names_the_cause(data, formula, error_type, message):
    with pytest.raises(error_type, match=message):
        encode_data(formula, data)


def test_as_logical_warns_of_unreadable_text():
    result = encode_data("as.logical(v)", {"v": ["T", "F", "yes", "TRUE"]})
    assert result.used == 3
    assert "as.logical() cannot read" in str(result.warnings[0])


class TestLump:
    table = pd.DataFrame({"g": [*"zzzbbb", "rare", "scarce", None], "y": [1, 2, 3, 4, 5, 6, 10, 20, 0]})

    def test_rare_and_new_levels_share_a_last_level(self):
        fit = glm("y ~ lump(g, 3)", self.table)
        assert list(fit.coef.index[1:]) == ["lump(g, 3)z", "lump(g, 3)Other"]
        for model in (fit, save_and_load(fit)):
            assert_allclose(model.predict({"g": ["z", "rare", "new", None]}), [2, 15, 15, np.nan])

    def test_counts_are_summed_over_partitions(self):
        partitions = PartitionedSource([self.table[k : k + 1] for k in range(len(self.table))])
        assert build_model_matrix("lump(g, 3)", partitions).equals(
            build_model_matrix("lump(g, 3)", self.table)
        )

    def test_rare_levels_are_not_saved(self):
        file = io.StringIO()
        glm("y ~ lump(g, 3)", self.table).save(file)
        assert "scarce" not in file.getvalue()

    def test_declared_order_is_kept_and_an_existing_other_level_is_pooled(self):
        g = pd.Categorical([*"zzbbrrs"], [*"rzsb"])
        assert encode_data("lump(g, 2, 'r')", {"g": g}).encoding.variables[0].levels == ("z", "b", "r")

    def test_a_new_level_is_an_error_if_nothing_was_pooled(self):
        with pytest.raises(DataError, match="'new'"):
            glm("y ~ lump(g, 1)", self.table).predict({"g": "new"})


class TestMatrices:
    @pytest.fixture
    def columns(self, data):
        return data[["x", "score"]]

    @pytest.mark.parametrize("location", ["context", "data"])
    @pytest.mark.parametrize(("is_named", "names"), [(False, ["X1", "X2"]), (True, ["Xx", "Xscore"])])
    def test_a_matrix_term_fits_saves_and_predicts(self, data, columns, location, is_named, names):
        values = {"X": columns if is_named else columns.to_numpy()}
        fit = (
            glm("y ~ X", data, context=values)
            if location == "context"
            else glm("y ~ X", {"y": data.y} | values)
        )
        assert list(fit.coef.index[1:]) == names
        assert_allclose(fit.coef, glm("y ~ x + score", data).coef)
        assert_allclose(save_and_load(fit).predict({"X": values["X"][:1]}), fit.fitted[:1])
        assert_allclose(fit.marginal_effects()["estimate"], fit.coef[1:])
        assert_allclose(pickle.loads(pickle.dumps(fit)).update(". ~ .").coef, fit.coef)

    def test_a_data_frame_is_matched_by_index(self, data, columns):
        assert_allclose(
            glm("y ~ X", data, context={"X": columns[::-1]}).coef, glm("y ~ x + score", data).coef
        )

    def test_a_matrix_is_a_binomial_response(self, data):
        fit = glm("Y ~ x", data, "binomial", context={"Y": data[["few", "score"]].to_numpy()})
        assert_allclose(save_and_load(fit).coef, glm("cbind(few, score) ~ x", data, "binomial").coef)

    def test_a_row_with_a_missing_entry_is_dropped(self, data):
        assert glm("y ~ X", data, context={"X": data[["x", "short"]].to_numpy()}).nobs == 40

    @pytest.mark.parametrize("column_count", [1, 3])
    def test_new_data_with_another_number_of_columns_is_rejected(self, data, columns, column_count):
        with pytest.raises(DataError, match="X"):
            glm("y ~ X", data, context={"X": columns.to_numpy()}).predict({"X": np.ones((2, column_count))})


@pytest.mark.parametrize(
    ("formula", "new_values", "reason"),
    [
        ("cut(x, c(0, 2, 20))", {"x": [1, 30, None]}, "outside the breaks"),
        ("factor(g, c('a', 'b', 'c'))", {"g": ["a", "z", None]}, "not among the levels"),
        ("ifelse(x < 20, x, NA)", {"x": [1, 30, None]}, "maps to NA"),
    ],
)
def test_a_complete_row_without_a_prediction_is_reported(data, formula, new_values, reason):
    fit = glm(f"y ~ {formula}", data)
    for model in (fit, save_and_load(fit)):
        with pytest.warns(GLMWarning, match=f"in row 1 of the new data.*{reason}"):
            assert model.predict(new_values).isna().tolist() == [False, True, True]


@pytest.mark.parametrize(
    "formula", ["I(g == 'a')", "I(g %in% c('a', 'b'))", "ifelse(factor(g) != 'a', x, 0)"]
)
def test_a_compared_label_in_another_case_is_reported_on_new_data(data, formula):
    with pytest.warns(GLMWarning, match="'A' in g is not 'a'"):
        save_and_load(glm(f"y ~ {formula}", data)).predict({"g": "A", "x": 1})
