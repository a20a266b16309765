"""Clusters and strata that are written with several columns."""

import pytest
from designs_reference import assert_same_estimates

from glmform import GLMError, SurveyDesign, WorkingCorrelation, cross_validate, glm


@pytest.mark.parametrize("cluster", ["stratum:psu", "~ stratum^psu", "10 * stratum + psu"])
def test_cluster_may_combine_columns(data, cluster):
    data["unit"] = 4 * data.stratum + data.psu
    for build_options in (
        lambda text: {"correlation": WorkingCorrelation("exchangeable", text)},
        lambda text: {"design": SurveyDesign("~w", text)},
    ):
        assert_same_estimates(*(glm("level ~ x", data, **build_options(text)) for text in (cluster, "unit")))


def test_strata_and_cluster_may_both_combine_columns(data):
    data = data.assign(region=data.stratum // 2, area=data.stratum % 2, a=data.psu // 2, b=data.psu % 2)
    designs = (
        SurveyDesign("w", "a:b", "area:region", "population"),
        SurveyDesign("w", "psu", "stratum", "population"),
    )
    assert_same_estimates(*(glm("level ~ x", data, design=design) for design in designs))


@pytest.mark.parametrize("text", ["stratum + psu", "~stratum * psu", "stratum / psu"])
def test_arithmetic_on_group_labels_is_rejected(data, text):
    for call in (
        lambda: glm("level ~ x", data, design=SurveyDesign("w", cluster=text)),
        lambda: glm("level ~ x", data, design=SurveyDesign("w", strata=text)),
        lambda: glm("level ~ x", data, correlation=WorkingCorrelation("exchangeable", text)),
        lambda: cross_validate(glm("level ~ x", data), groups=text),
    ):
        with pytest.raises(GLMError, match="'stratum:psu' for their combinations"):
            call()


def test_dot_excludes_the_combined_columns(data):
    correlation = WorkingCorrelation("exchangeable", "stratum:psu")
    fit = glm("level ~ .", data[["level", "x", "stratum", "psu"]], correlation=correlation)
    assert fit.coef.index.tolist() == ["(Intercept)", "x"]
