"""Saved matched, GEE and survey fits keep their results and disclose no identifiers."""

import io

import pytest

from glmform import SurveyDesign, WorkingCorrelation, glm, load

OPTIONS = {
    "matched": ("case ~ x + g + strata(name)", {}),
    "gee": ("case ~ x + g", {"correlation": WorkingCorrelation("unstructured", "name", "visit")}),
    "survey": ("case ~ x + g", {"design": SurveyDesign("w", "name", "stratum")}),
}


@pytest.mark.parametrize("kind", OPTIONS)
def test_loaded_fit_prints_and_predicts_the_same_without_identifiers(data, kind):
    formula, options = OPTIONS[kind]
    fit, file = (
        glm(formula, data.assign(name="Person " + data.id.astype(str)), "binomial", **options),
        io.StringIO(),
    )
    fit.save(file)
    loaded = load(io.StringIO(file.getvalue()))
    assert "Person" not in file.getvalue()
    assert str(loaded.summary()) == str(fit.summary())
    assert loaded.predict(data, "link", se=True).equals(fit.predict(data, "link", se=True))
