"""The fit object: signatures, documentation and delegation, with no mathematics."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from io import Writer
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack, cast, overload

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from glmform.arrays import Array
from glmform.data.sources import with_execution_context, wrap_public_methods
from glmform.design import build_model_matrix
from glmform.errors import GLMError, GLMWarning, emit_warning, validate_choice, validate_result_size
from glmform.families import Family
from glmform.links import Link
from glmform.models import (
    GLM,
    Estimate,
)
from glmform.models.call import Call
from glmform.models.dispatch import build_call_model
from glmform.models.fit_warnings import redact_row_labels, warn_on_boundary
from glmform.models.likelihood import fit_distribution
from glmform.report.labels import build_index
lazy from glmform.inference.diagnostics.randomised import Seed, simulate_responses
lazy from glmform.inference.diagnostics.residuals import ResidualType, compute_fitted_residuals
lazy from glmform.inference.effects.arguments import Names
lazy from glmform.inference.effects.grid import ReferenceGrid, build_reference_grid
lazy from glmform.inference.effects.population import PopulationRequest
lazy from glmform.inference.prediction.arguments import PredictionRequest
lazy from glmform.inference.prediction.components import ComponentType
lazy from glmform.inference.prediction.means import IntervalType, PredictionType
lazy from glmform.inference.prediction.new_rows import UnseenAction, predict_fitted_rows
lazy from glmform.inference.prediction.terms import compute_column_means
lazy from glmform.inference.rating.table import RatingOptions
lazy from glmform.inference.robust.sandwich import compute_robust_estimate
lazy from glmform.inference.robust.specification import Sandwich, SandwichType, parse_sandwich
lazy from glmform.inference.selection.scope import Scope
lazy from glmform.inference.selection.stepwise import MissingPathError
lazy from glmform.inference.testing.context import FitContext
lazy from glmform.inference.testing.intervals import IntervalMethod, ParameterSelection
lazy from glmform.inference.testing.methods import MethodOption
lazy from glmform.inference.validation.rows import EvaluationSample, RowOptions, open_sample
lazy from glmform.inference.validation.scores import Baseline, fit_baseline
lazy from glmform.models.absorbed import AbsorbedEstimate
lazy from glmform.models.multi_predictor.proportional_odds import validate_proportional_odds_test
lazy from glmform.models.regularized import ElasticNet
lazy from glmform.models.trimming import drop_unused_columns
lazy from glmform.report.coefficients import Likelihood, build_coefficient_frame
lazy from glmform.report.diagnostics import (
    build_dfbetas_frame,
    build_dispersion_table,
    build_goodness_table,
    build_influence_frame,
    build_vif_frame,
)
lazy from glmform.report.effects import (
    build_contrast_table,
    build_dose_table,
    build_marginal_effects,
    build_total_table,
)
lazy from glmform.report.hypotheses import build_hypothesis_table, build_interval_frame
lazy from glmform.report.means import MarginalMeans, build_average_predictions, build_marginal_means
lazy from glmform.report.plots.canvas import AxesArgument
lazy from glmform.report.plots.coefficients import draw_coefficients
lazy from glmform.report.plots.diagnostics import draw_diagnostics
lazy from glmform.report.plots.effect_options import EffectOptions
lazy from glmform.report.plots.effects import draw_effects
lazy from glmform.report.plots.path import draw_path
lazy from glmform.report.plots.validation import draw_calibration, draw_lift, draw_roc, draw_rootogram
lazy from glmform.report.predictions import (
    build_new_predictions,
    label_predictions,
    label_residuals,
    label_simulation,
)
lazy from glmform.report.proportional_odds import build_proportional_odds_table
lazy from glmform.report.random_effects import (
    build_covariance_frames,
    build_deviation_table,
    build_mode_frames,
    build_mode_table,
    require_random_effects,
)
lazy from glmform.report.rating import build_rating_table
lazy from glmform.report.ratios import Ratios, build_ratios
lazy from glmform.report.selection import build_addition_table, build_deletion_table
lazy from glmform.report.summaries import FitStatistics, build_coefficient_table, build_summary
lazy from glmform.report.summaries.additive import build_smooth_frame
lazy from glmform.report.summaries.boundary import compute_boundary_statistics, replace_wald_tests
lazy from glmform.report.summaries.designs import build_correlation_frame, require_gee
lazy from glmform.report.summaries.regularized import build_path_frame, require_penalty
lazy from glmform.report.summary import Summary
lazy from glmform.report.validation import build_evaluation_table, build_lift_table
lazy from glmform.serialization.call_text import redact_subset
lazy from glmform.serialization.files import write_file
lazy from glmform.serialization.model import SavedModel, serialize_model
lazy from glmform.sql.export import export_sql
lazy from glmform.tables import Table

STATSMODELS_NAMES = {
    "params": "fit.coef",
    "bse": "fit.se",
    "pvalues": "fit.tidy()['p']",
    "tvalues": "fit.tidy()['statistic']",
    "conf_int": "fit.confint()",
    "cov_params": "fit.vcov",
    "fittedvalues": "fit.fitted",
    "llf": "fit.loglik",
    "df_resid": "fit.df_residual",
}

type InMemoryData = pd.DataFrame | Mapping[str, object] | Sequence[Mapping[str, object]] | None


@wrap_public_methods
class Fit:
    """A fitted model of any class, as `glm` and `load` return it.

    A fit is a snapshot: changing the data afterwards changes none of its results.
    """

    def __init__(
        self,
        call: Call | None,
        model: GLM | None,
        estimate: Estimate,
        missing: int,
        warnings: tuple[str, ...],
    ) -> None:
        self._given_call, self._given_model = call, model
        self._estimate, self._missing, self._warnings = estimate, missing, warnings

    @classmethod
    @with_execution_context
    def _from_call(cls, call: Call) -> Self:
        """Fit a model and issue its warnings."""
        encoded = call.encode()
        model = build_call_model(call, encoded)
        estimate = model.fit(call.get_starting_values(model.parameter_names))
        warnings = [*encoded.warnings, *model.collect_warnings(estimate)]
        for warning in warnings:
            emit_warning(warning)
        return cls(call, model, estimate, encoded.missing, tuple(redact_row_labels(str(w)) for w in warnings))

    @property
    def _call(self) -> Call:
        if self._given_call is None:
            raise GLMError(
                "This needs the rows that the model was fitted to, and a saved model holds none. "
                "Fit it again with glm(), or keep the fit with pickle."
            )
        return self._given_call

    @property
    def _model(self) -> GLM:
        """The fit's rows, which are encoded again if they were not kept."""
        if self._given_model is None:
            self._given_model = build_call_model(self._call, self._call.encode())
        return self._given_model

    if not TYPE_CHECKING:  # A type checker would otherwise accept any attribute name.

        def __getattr__(self, name: str) -> object:
            if name in STATSMODELS_NAMES:
                raise AttributeError(f"Fit has no attribute {name!r}. Use {STATSMODELS_NAMES[name]}.")
            return object.__getattribute__(self, name)

    @property
    def formula(self) -> str:
        """The model's formula."""
        return self._estimate.encoding.text

    @property
    def family(self) -> Family:
        """The family, with its `theta` or `power` set where that was estimated."""
        return self._estimate.family

    @property
    def link(self) -> Link:
        """The link function."""
        return self._estimate.link

    @property
    def coef(self) -> pd.Series:
        """The coefficients, under R's names. NaN for an aliased column; the limit for a separated one."""
        return pd.Series(self._estimate.get_estimates(), self._names, copy=False)

    @property
    def se(self) -> pd.Series:
        """The coefficients' standard errors. NaN on the boundary, and for an aliased or separated column."""
        warn_on_boundary(self._estimate, "se")
        self._estimate.require_capability("covariance", "se")
        return pd.Series(self._estimate.compute_standard_errors(), self._names, copy=False)

    @property
    def vcov(self) -> pd.DataFrame:
        """The coefficients' covariance. NaN on the boundary, and for an aliased or separated column."""
        self._estimate.require_capability("covariance", "vcov")
        validate_result_size("vcov", len(self._names), len(self._names), "Use se, or wald_test().")
        warn_on_boundary(self._estimate, "vcov")
        matrix = self._estimate.covariance.to_matrix()
        is_undefined = ~self._estimate.has_estimate | self._estimate.on_boundary
        matrix[is_undefined] = matrix[:, is_undefined] = np.nan
        return pd.DataFrame(matrix, self._names, self._names, copy=False)

    @property
    def random_covariances(self) -> dict[str, pd.DataFrame]:
        """For each grouping factor, the covariance matrix of its random effects."""
        return build_covariance_frames(self._estimate)

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """For each grouping factor, the conditional modes of its effects, with a row for each level."""
        return build_mode_frames(self._estimate)

    @property
    def absorbed_effects(self) -> dict[str, pd.Series]:
        """For each absorbed factor, the effects of its levels. The first factor includes the intercept."""
        return self._estimate.build_effect_series() if isinstance(self._estimate, AbsorbedEstimate) else {}

    @property
    def smooth_terms(self) -> pd.DataFrame:
        """For each smooth, its `edf`, and the `reference_df`, `statistic` and `p` of its test against 0."""
        return build_smooth_frame(self._estimate)

    def tidy_random_effects(self, level: float = 0.95) -> pd.DataFrame:
        """Return the conditional modes with their conditional standard deviations, given the fixed effects.

        Args:
            level: the coverage of the intervals.

        Returns:
            A row for each level and effect: `group`, `term`, `level`, `estimate`, `se`, `lower` and `upper`.

        Examples:
            >>> from glmform import glm
            >>> data = {"g": list("aaabbbcccddd"), "y": [1, 2, 3, 4, 5, 6, 2, 3, 4, 7, 8, 9]}
            >>> fit = glm("y ~ 1 + (1 | g)", data)
            >>> fit.tidy_random_effects()["estimate"].round(2).tolist()
            [-2.38, 0.48, -1.43, 3.33]
        """
        return build_mode_table(require_random_effects(self._estimate, "tidy_random_effects()"), level)

    def confint_random(
        self, level: float = 0.95, method: Literal["profile", "wald"] = "profile"
    ) -> pd.DataFrame:
        """Return confidence intervals for the standard deviations of the random effects.

        Args:
            level: the coverage of the intervals.
            method: "profile" inverts the ML likelihood ratio. "wald" is symmetric on the log scale.

        Returns:
            `estimate`, `lower` and `upper`, by group and term. Where the family has a dispersion, the row
            "Residual" is its square root.

        Examples:
            >>> from glmform import glm
            >>> data = {"g": list("aaabbbcccddd"), "y": [1, 2, 3, 4, 5, 6, 2, 3, 4, 7, 8, 9]}
            >>> fit = glm("y ~ 1 + (1 | g)", data)
            >>> fit.confint_random().loc["g"].round(1).to_numpy().tolist()
            [[2.6, 1.1, 5.6]]
        """
        estimate = require_random_effects(self._estimate, "confint_random()")
        return build_deviation_table(self._model, estimate, level, method)

    def plot_random_effects(self, group: str | None = None, axes: Any = None, *, level: float = 0.95) -> Any:
        """Draw a caterpillar plot: the sorted conditional modes with their intervals.

        Args:
            group: a grouping factor; by default all of them.
            axes: matplotlib axes to draw on, one for each effect; by default, those of a new figure.
            level: the coverage of the intervals.

        Returns:
            The matplotlib figure.

        Examples:
            >>> from glmform import glm
            >>> data = {"g": list("aaabbbcccddd"), "y": [1, 2, 3, 4, 5, 6, 2, 3, 4, 7, 8, 9]}
            >>> fit = glm("y ~ 1 + (1 | g)", data)
            >>> len(fit.plot_random_effects().axes)
            1
        """
        from glmform.report.plots.caterpillar import draw_caterpillar

        table = build_mode_table(require_random_effects(self._estimate, "plot_random_effects()"), level)
        return draw_caterpillar(table, group, level, axes)

    @property
    def separated(self) -> list[str]:
        """The coefficients that have no finite estimate."""
        separation, names = self._estimate.separation, self._estimate.parameter_names
        return [] if separation is None else [names[column] for column in separation.columns]

    @property
    def deviance(self) -> float:
        """The residual deviance, sum(w * d(y, mu))."""
        return self._estimate.deviance

    @property
    def scaled_deviance(self) -> float:
        """The deviance divided by the dispersion, unless it is minus twice a log-likelihood already."""
        if self._estimate.encoding.structure.predictors:
            return self.deviance
        return self.deviance / self.dispersion if self.dispersion else math.nan

    @cached_property
    def null_deviance(self) -> float:
        """The deviance of the model with only the intercept, if there is one, and the offset and weights."""
        return self._model.compute_null_deviance(self._estimate)

    @property
    def dispersion(self) -> float:
        """1 where the family fixes it; otherwise Pearson's X^2 over the residual degrees of freedom."""
        return self._estimate.dispersion

    @cached_property
    def loglik(self) -> float:
        """The log-likelihood; NaN for a quasi family, or for counts that are not whole."""
        return self._model.compute_log_likelihood(self._estimate)

    @property
    def aic(self) -> float:
        """Akaike's criterion. It counts the coefficients, and any estimated dispersion, theta or power."""
        return -2 * self.loglik + 2 * self._estimate.count_parameters()

    @property
    def bic(self) -> float:
        """The Bayesian criterion: as `aic`, with log(nobs), or log(cases) under strata(), per parameter."""
        return -2 * self.loglik + math.log(self._estimate.bic_sample_size) * self._estimate.count_parameters()

    @property
    def nobs(self) -> int:
        """The number of rows with a positive weight, counted by their frequencies."""
        return self._estimate.nobs

    @property
    def rank(self) -> int:
        """The number of columns that are not aliased."""
        return self._estimate.rank

    @property
    def df_residual(self) -> float:
        """The residual degrees of freedom."""
        return self._estimate.df_residual

    @property
    def df_null(self) -> int:
        """The null model's residual degrees of freedom."""
        estimate = self._estimate
        return self.nobs - (estimate.encoding.formula.intercept or estimate.has_absorbed_effects)

    @property
    def converged(self) -> bool:
        """Whether the iterations reached the maximum, or its limit under separation."""
        return self._estimate.converged

    @property
    def iterations(self) -> int:
        """The number of Newton steps on all the rows."""
        return len(self._estimate.history)

    @property
    def history(self) -> pd.DataFrame:
        """For each iteration: the deviance, the next step in standard errors, and the fraction taken."""
        index = pd.RangeIndex(1, self.iterations + 1, name="iteration")
        return pd.DataFrame(self._estimate.history, index, ["deviance", "step", "fraction"])

    @property
    @with_execution_context
    def linear_predictor(self) -> pd.Series:
        """The offset plus X b and any group effects, for the rows used."""
        if not self._estimate.has_capability("plain_glm"):
            return self.predict(type="link")
        return self._by_row(self._model.map_rows(self._estimate.predictor.compute_fitted_eta))

    @property
    @with_execution_context
    def fitted(self) -> pd.Series:
        """The fitted means of the rows used; for a categorical response, a DataFrame of probabilities."""
        if not self._estimate.has_capability("plain_glm"):
            return self.predict()
        link, predictor = self.link, self._estimate.predictor
        return self._by_row(
            self._model.map_rows(lambda block: link.inverse(predictor.compute_fitted_eta(block)))
        )

    @with_execution_context
    def model_matrix(self) -> pd.DataFrame:
        """Build the model matrix of the rows used, with a dummy column for each contrast.

        Returns:
            A DataFrame with the data's row labels and a column for each design column.

        Examples:
            >>> from glmform import glm
            >>> list(glm("y ~ g", {"y": [1, 3, 2, 5], "g": list("abab")}).model_matrix())
            ['(Intercept)', 'gb']
        """
        terms, names = self._estimate.encoding.terms, build_index(self._estimate.encoding.column_names)
        validate_result_size("model_matrix()", self._model.response_summary.totals.rows, len(names))
        partitions = self._model.rows.collect_results(
            lambda rows: build_model_matrix(terms, rows.values, rows.size)
        )
        matrix = partitions[0] if len(partitions) == 1 else np.concatenate(partitions)
        return pd.DataFrame(matrix, self._model.collect_row_labels(), names, copy=False)

    @property
    def working_correlation(self) -> pd.DataFrame:
        """A GEE fit's estimated working correlation matrix, labelled by the values of `time`."""
        return build_correlation_frame(require_gee(self._estimate, "working_correlation"))

    @property
    def qic(self) -> float:
        """A GEE fit's quasi-likelihood information criterion (Pan 2001): the deviance plus a penalty."""
        return require_gee(self._estimate, "qic").qic

    @property
    def penalty(self) -> ElasticNet:
        """A penalised fit's options, with `strength` set to the value used."""
        return require_penalty(self._estimate, "penalty").penalty.to_options()

    @property
    def path(self) -> pd.DataFrame:
        """By falling `strength` of the penalty: `nonzero_count`, `deviance`, `cv_deviance` and `cv_se`."""
        return build_path_frame(require_penalty(self._estimate, "path"))

    def plot_path(self, axes: AxesArgument = None) -> Figure:
        """Draw a penalised fit's coefficients and its cross-validation curve against the strength.

        Args:
            axes: two matplotlib axes to draw on; by default, those of a new figure.

        Returns:
            The matplotlib figure.

        Examples:
            >>> from glmform import glm
            >>> fit = glm("y ~ x", {"x": range(12), "y": [1, 3, 2] * 4}, penalty="ridge")
            >>> len(fit.plot_path().axes)
            2
        """
        return draw_path(require_penalty(self._estimate, "plot_path()"), axes)

    @property
    def _names(self) -> pd.Index:
        return build_index(self._estimate.parameter_names)

    def _by_row(self, values: Array) -> pd.Series:
        return pd.Series(values, self._model.collect_row_labels(), copy=False)

    @with_execution_context
    def summary(self) -> Summary:
        """Summarise the fit as R does: the coefficients with their tests, measures of fit, and notes.

        Returns:
            A summary that prints, and that exports to Markdown, LaTeX, HTML and CSV.

        Examples:
            >>> from glmform import glm
            >>> summary = glm("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]}).summary()
            >>> summary.coefficients["Estimate"].round(2).tolist()[1]
            1.1
        """
        summary = self._build_summary()
        if self._estimate.on_boundary:
            return replace_wald_tests(summary, self._estimate, self._boundary_statistics)
        return summary

    @cached_property
    def _boundary_statistics(self) -> Array | None:
        if self._given_call is None:
            return self._estimate.boundary_statistics
        return compute_boundary_statistics(self._context)

    def _build_summary(self) -> Summary:
        statistics = FitStatistics(
            self._call_text, self.null_deviance, self.df_null, self.loglik, self.aic, self.bic,
            self._missing, self._warnings,
        )  # fmt: skip
        return build_summary(self._estimate, statistics, build_coefficient_table(self._estimate))

    @with_execution_context
    def __repr__(self) -> str:
        return self._build_summary().brief()

    @cached_property
    def _call_text(self) -> str:
        return self._call.format_call(self._estimate.encoding)

    _steps: Table | None = None

    @with_execution_context
    def drop1(self, scope: Scope | None = None, *, test: MethodOption | None = None) -> Table:
        """Drop each term in turn, on the same rows, and test it.

        Args:
            scope: the terms to drop, as a formula or a list. By default, each that no other term contains.
            test: "LRT" (also "Chisq"), "F", "Rao" or "Wald", with the default of `anova`.

        Returns:
            A table with a row for each term, preceded by one for the fit unless the tests are Wald's.

        Examples:
            >>> from glmform import glm
            >>> data = {"y": [1, 3, 2, 6, 4, 9], "x": [1, 2, 3, 4, 5, 6], "z": [0, 1, 0, 1, 1, 0]}
            >>> glm("y ~ x + z", data, "poisson").drop1()["Df"].to_dict()
            {'<none>': nan, 'x': 1.0, 'z': 1.0}
        """
        return build_deletion_table(self._context, scope, test)

    @with_execution_context
    def add1(self, scope: Scope, *, test: MethodOption | None = None) -> Table:
        """Add each term of `scope` in turn, on the same rows, and test it.

        Args:
            scope: a formula such as "~ . + z" or "~ .^2", or a list of terms. An interaction is tried
                only if the model has those of its margins that are in the scope.
            test: "LRT" (also "Chisq"), "F", "Rao" or "Wald", with the default of `anova`.

        Returns:
            A table with a row for each term, preceded by one for the fit unless the tests are Wald's.

        Examples:
            >>> from glmform import glm
            >>> data = {"y": [1, 3, 2, 6, 4, 9], "x": [1, 2, 3, 4, 5, 6], "z": [0, 1, 0, 1, 1, 0]}
            >>> glm("y ~ x", data, "poisson").add1("~ x * z")["Df"].to_dict()
            {'<none>': nan, 'z': 1.0}
        """
        return build_addition_table(self._context, scope, test)

    def wald_test(
        self, hypotheses: str | Sequence[str], *, test: Literal["Chisq", "F"] | None = None
    ) -> Table:
        """Test linear hypotheses about the coefficients jointly, by Wald's method with the fit's covariance.

        Args:
            hypotheses: equations in the coefficients' names, such as "x1 = x2" or "gb = gc = 0".
                Several go in a list, or are separated by commas.
            test: "Chisq" or "F". By default it is F where the summary has t tests.

        Returns:
            A table whose second row holds the statistic and its p-value.

        Examples:
            >>> from glmform import glm
            >>> data = {"y": [1, 3, 2, 6, 4, 9], "x": [1, 2, 3, 4, 5, 6], "z": [0, 1, 0, 1, 1, 0]}
            >>> list(glm("y ~ x + z", data, "poisson").wald_test("x = z"))
            ['Res.Df', 'Df', 'Chisq', 'Pr(>Chi)']
        """
        return build_hypothesis_table(self._estimate, hypotheses, test)

    @with_execution_context
    def confint(
        self,
        level: float = 0.95,
        method: IntervalMethod | None = None,
        *,
        parm: ParameterSelection | None = None,
    ) -> pd.DataFrame:
        """Compute confidence intervals for the coefficients.

        Args:
            level: the confidence level.
            method: "profile", the default, inverts the likelihood-ratio test, and is one-sided for an
                infinite estimate. "wald" is the estimate -+ a multiple of its standard error, and is the
                default and only method for a robust fit.
            parm: coefficients or terms by name, or coefficients by position from 0. By default, all.

        Returns:
            The lower and upper limits, with a row for each coefficient.

        Examples:
            >>> from glmform import glm
            >>> fit = glm("y ~ x", {"y": [1, 3, 2, 6, 4, 9], "x": [1, 2, 3, 4, 5, 6]}, "poisson")
            >>> fit.confint(0.9, parm="x").columns.tolist()
            ['5 %', '95 %']
        """
        return build_interval_frame(self._context, level, method, parm)

    @property
    def steps(self) -> Table:
        """The path by which `step` selected this fit, with a row for each model."""
        if self._steps is None:
            raise MissingPathError("Only a fit that step() returned has a path.")
        return self._steps

    _sandwich: Sandwich | None = None
    _model_based_state: tuple[Estimate, tuple[str, ...]] | None = None
    """For a robust fit, the estimate and the warnings from before the sandwich was applied."""

    @with_execution_context
    def robust(
        self,
        type: SandwichType | None = None,
        cluster: object = None,
        *,
        time: object = None,
        lags: int | None = None,
    ) -> Self:
        """Return the same fit with a sandwich covariance, for its summary, intervals, tests and effects.

        Args:
            type: "HC0", "HC1", "HC2" or "HC3", as in R's sandwich. The default is "HC3" for the rows of a
                plain GLM, and otherwise "HC0", which for G clusters includes the factor G / (G - 1). With
                absorbed effects it is "HC1", with fixest's small-sample corrections.
            cluster: a column name, an expression, an array or a Series; or a list of two or three of
                these, for multiway clustering. In a string, `+` separates dimensions, and `a^b` is the
                combinations of `a` and `b`.
            time: a numeric or date column, expression or array, for Newey-West errors. `cluster` then names
                a panel's units. Without it, each period's scores are summed, as by Driscoll and Kraay.
            lags: the largest lag, counted in distinct values of `time`. By default it grows with their
                number.

        Returns:
            A new fit. With G clusters, its t and F tests have G - 1 denominator degrees of freedom.

        Examples:
            >>> from glmform import glm
            >>> data = {"y": [1, 3, 2, 6, 4, 9], "x": [1, 2, 3, 4, 5, 6], "firm": [1, 1, 2, 2, 3, 3]}
            >>> fit = glm("y ~ x", data, "poisson")
            >>> fit.robust(cluster="firm").se.index.tolist()
            ['(Intercept)', 'x']
        """
        return self._with_sandwich(
            parse_sandwich(self._estimate, type, cluster, self._call.data.names, time, lags)
        )

    @with_execution_context
    def update(self, formula: str | None = None, **changes: Any) -> Self:
        """Fit the model again with another formula or other arguments of `glm`.

        A robust fit keeps its type of sandwich and its clusters.

        Args:
            formula: the new formula, in which `.` stands for the corresponding side of the old one.
            **changes: arguments of `glm` to replace. With new `data`, an argument that was given as an
                array must be given again.

        Returns:
            The new fit.

        Examples:
            >>> from glmform import glm
            >>> data = {"y": [1, 3, 2, 6, 4, 9], "x": [1, 2, 3, 4, 5, 6], "z": [0, 1, 0, 1, 1, 0]}
            >>> glm("y ~ x", data, "poisson").update(". ~ . + z").formula
            'y ~ x + z'
        """
        if self._sandwich is not None and "data" in changes:
            self._sandwich.validate_reuse()
        fit = self._from_call(
            self._call.build_updated_call(self._estimate.encoding.formula, formula, changes)
        )
        return fit if self._sandwich is None else fit._with_sandwich(self._sandwich)

    @property
    def _context(self) -> FitContext:
        return FitContext(self._estimate, lambda: self._model, lambda: self._call, self._sandwich)

    def _with_sandwich(self, sandwich: Sandwich) -> Self:
        estimate, warnings = self._model_based_state or (self._estimate, self._warnings)
        robust, messages = compute_robust_estimate(self._call, self._model, estimate, sandwich)
        for message in messages:
            emit_warning(GLMWarning(message))
        # A new object rather than a copy, so that nothing cached under the old covariance survives.
        fit = self.__class__(self._call, self._model, robust, self._missing, (*warnings, *messages))
        fit._sandwich, fit._model_based_state = sandwich, (estimate, warnings)
        return fit

    @with_execution_context
    def residuals(self, type: ResidualType = "deviance", seed: Seed = None) -> pd.Series:
        """Compute the residuals of the rows used, given any random or absorbed effects.

        Args:
            type: "deviance", "pearson", "working", "response" or "quantile". Quantile residuals are standard
                normal under the model, for counts and 0/1 responses too.
            seed: makes quantile residuals repeatable. They are randomised where the response is discrete.

        Returns:
            A Series with the data's row labels. For a categorical response, "response" and "pearson" give a
            DataFrame with a column for each category.

        Examples:
            >>> from glmform import glm
            >>> glm("y ~ 1", {"y": [1, 2, 6]}, "poisson").residuals("response").round(3).tolist()
            [-2.0, -1.0, 3.0]
        """
        values = compute_fitted_residuals(self._model, self._estimate, type, seed)
        return cast(pd.Series, label_residuals(self._estimate, values, self._model.collect_row_labels()))

    @with_execution_context
    def influence(self) -> pd.DataFrame:
        """Compute the influence measures of a plain GLM, by R's definitions.

        Returns:
            Each row's `hat`, `cooks_distance`, `rstandard`, `rstudent`, `dffits` and `covratio`. A row of
            leverage 1 has NaN for the others. A row with a frequency stands for one of its copies.

        Examples:
            >>> from glmform import glm
            >>> data = {"y": [1, 3, 2, 6, 9, 30], "x": [1, 2, 3, 4, 5, 6], "z": [0, 1, 1, 0, 1, 0]}
            >>> int(glm("y ~ x", data, "poisson").influence()["hat"].idxmax())
            5
        """
        self._estimate.require_capability("plain_glm", "influence()")
        return build_influence_frame(self._model, self._estimate)

    @with_execution_context
    def dfbetas(self) -> pd.DataFrame:
        """Compute the one-step effect of each row on each coefficient of a plain GLM.

        Returns:
            The changes in standard errors, with a column for each coefficient: NaN where it has no estimate.

        Examples:
            >>> from glmform import glm
            >>> data = {"y": [1, 3, 2, 6, 9, 30], "x": [1, 2, 3, 4, 5, 6], "z": [0, 1, 1, 0, 1, 0]}
            >>> glm("y ~ x", data, "poisson").dfbetas().shape
            (6, 2)
        """
        self._estimate.require_capability("plain_glm", "dfbetas()")
        return build_dfbetas_frame(self._model, self._estimate)

    def vif(self) -> pd.DataFrame:
        """Compute each term's generalised variance inflation factor in a plain GLM, as R's car does.

        Returns:
            `GVIF`, which is the usual factor where `Df` is 1, and `GVIF^(1/(2*Df))`, the factor by which
            collinearity lengthens the term's intervals, which can be compared across terms.

        Examples:
            >>> from glmform import glm
            >>> data = {"y": [1, 3, 2, 6, 9, 30], "x": [1, 2, 3, 4, 5, 6], "z": [0, 1, 1, 0, 1, 0]}
            >>> glm("y ~ x + z", data).vif()["GVIF"].round(3).tolist()
            [1.01, 1.01]
        """
        self._estimate.require_capability("plain_glm", "vif()")
        return build_vif_frame(self._estimate)

    @with_execution_context
    def simulate(self, n: int = 1, seed: Seed = None, *, conditional: bool = False) -> pd.DataFrame:
        """Draw responses for the rows used, with the parameters at their estimates.

        Args:
            n: the number of simulations.
            seed: makes the draws repeatable.
            conditional: whether to hold random effects at their conditional modes. By default each simulation
                draws new ones, as a parametric bootstrap needs.

        Returns:
            The columns `sim_1`, `sim_2` and so on, in the response's form: counts, proportions, the levels of
            a factor, or for `cbind` a pair of columns `successes` and `failures` under each name. A row is
            repeated by its frequency, and one of zero weight gets NaN.

        Examples:
            >>> from glmform import glm
            >>> glm("y ~ 1", {"y": [1, 2, 6]}, "poisson").simulate(2, seed=0).columns.tolist()
            ['sim_1', 'sim_2']
        """
        simulation = simulate_responses(self._model, self._estimate, n, seed, conditional)
        return label_simulation(self._estimate, simulation, self._model.collect_row_labels())

    @with_execution_context
    def dispersion_test(self) -> Table:
        """Test a dispersion of 1 against overdispersion, in a plain GLM whose family fixes it.

        Returns:
            A table with `dispersion`, Pearson's X^2 over its degrees of freedom, and a test: of X^2 where the
            expected counts are large, and otherwise Dean's score test.

        Examples:
            >>> from glmform import glm
            >>> table = glm("y ~ 1", {"y": [10, 20, 30]}, "poisson").dispersion_test()
            >>> table["dispersion"].round(3).item()
            5.0
        """
        self._estimate.require_capability("plain_glm", "dispersion_test()")
        return build_dispersion_table(self._model, self._estimate)

    @with_execution_context
    def proportional_odds_test(self) -> Table:
        """Test that an ordinal model's slopes are the same at every threshold.

        Returns:
            A table of likelihood-ratio tests: of all the terms, in the row "<all>", and of each term.

        Examples:
            >>> from glmform import glm
            >>> data = {"y": [1, 2, 3, 1, 2, 3], "g": list("aaabbb"), "n": [20, 5, 20, 10, 25, 10]}
            >>> table = glm("y ~ g", data, "ordinal", frequencies="n").proportional_odds_test()
            >>> round(float(table["LRT"]["g"]), 2)
            21.35
        """
        validate_proportional_odds_test(self._estimate)
        return build_proportional_odds_table(self._model, self._estimate)

    @with_execution_context
    def goodness_of_fit(self) -> Table:
        """Compute the deviance, Pearson's X^2, a test of the link and pseudo-R-squared for a plain GLM.

        Returns:
            A table with a row for each. A p-value is given only where its approximation holds, and a small
            one is evidence against the model.

        Examples:
            >>> from glmform import glm
            >>> data = {"y": [1, 3, 2, 6, 9, 30], "x": [1, 2, 3, 4, 5, 6], "z": [0, 1, 1, 0, 1, 0]}
            >>> table = glm("y ~ x", data, "poisson").goodness_of_fit()
            >>> bool(table["R-squared"]["Deviance explained"] > 0.9)
            True
        """
        self._estimate.require_capability("plain_glm", "goodness_of_fit()")
        return build_goodness_table(self._model, self._estimate, self.null_deviance, self.loglik)

    @with_execution_context
    def evaluate(
        self,
        newdata: object = None,
        by: Names | None = None,
        *,
        level: float = 0.95,
        **options: Unpack[RowOptions],
    ) -> Table:
        """Score the fit on held-out rows. The null model and the dispersion are the fit's own.

        Args:
            newdata: any table that `glm` takes, with the response; by default the fitted rows.
                Rows with missing values are left out.
            by: columns or expressions, in the model or not, for whose every combination there is a row.
            level: the coverage of the AUC's interval.
            **options: `offset`, `weights` and `frequencies` replace the fit's arguments on the new rows, as
                they must where those were arrays. `unseen="omit"` leaves out and counts the rows that have an
                unseen level or no valid mean, which are otherwise an error.

        Returns:
            A table of `nobs`, `deviance`, `null_deviance`, `loglik`, `deviance_explained`, the `observed` and
            `expected` totals, their `ratio`, and `gini`. For 0/1 and binomial data it also has `auc`,
            `auc_lower`, `auc_upper`, `brier` and `calibration_slope`.

        Examples:
            >>> from glmform import glm
            >>> fit = glm("y ~ 1", {"y": [1, 2, 6]})
            >>> fit.evaluate({"y": [2, 5]})["deviance"].round(3).item()
            5.0
        """
        return build_evaluation_table(self._open_sample(newdata, options, by), self._baseline, level)

    @with_execution_context
    def compute_lift(self, newdata: object = None, bins: int = 10, **options: Unpack[RowOptions]) -> Table:
        """Compare observed with expected responses, in bins of increasing prediction.

        Args:
            newdata: any table that `glm` takes, with the response; by default the fitted rows.
            bins: the number of bins, of about equal exposure, into which the predictions are sorted.
            **options: `offset`, `weights`, `frequencies` and `unseen`, as in `evaluate`.

        Returns:
            A table of `bin`, `exposure`, the `observed` and `expected` totals, `observed_mean`,
            `expected_mean`, and `lift`, which is the observed mean over that of all rows.

        Examples:
            >>> from glmform import glm
            >>> fit = glm("y ~ x", {"y": [1, 3, 2, 6, 4, 9], "x": [1, 2, 3, 4, 5, 6]}, "poisson")
            >>> fit.compute_lift(bins=2)["observed"].tolist()
            [6.0, 19.0]
        """
        return build_lift_table(self._open_sample(newdata, options), bins)

    def _open_sample(self, newdata: object, options: RowOptions, by: Names | None = None) -> EvaluationSample:
        return open_sample(self._estimate, self._given_call, lambda: self._model, newdata, options, by)

    @cached_property
    def _baseline(self) -> Baseline:
        return fit_baseline(None if self._given_call is None else self._model, self._estimate)

    # fmt: off
    @overload
    def predict(
        self, newdata: InMemoryData = ..., type: Literal["response", "link", "zero"] | ComponentType = ...,
        se: Literal[False] = ..., interval: None = ..., level: float = ..., offset: object = ...,
        weights: object = ..., *, random_effects: bool = ..., unseen: UnseenAction = ...,
    ) -> pd.Series: ...
    @overload
    def predict(
        self, newdata: InMemoryData = ..., type: PredictionType = ..., se: bool = ...,
        interval: IntervalType | None = ..., level: float = ..., offset: object = ..., weights: object = ...,
        *, random_effects: bool = ..., unseen: UnseenAction = ...,
    ) -> pd.DataFrame: ...
    @overload
    def predict(
        self, newdata: object, type: PredictionType = ..., se: bool = ...,
        interval: IntervalType | None = ..., level: float = ..., offset: object = ..., weights: object = ...,
        *, random_effects: bool = ..., unseen: UnseenAction = ...,
    ) -> Any: ...
    # fmt: on
    @with_execution_context
    def predict(
        self,
        newdata: object = None,
        type: PredictionType = "response",
        se: bool = False,
        interval: IntervalType | None = None,
        level: float = 0.95,
        offset: object = None,
        weights: object = None,
        *,
        random_effects: bool = True,
        unseen: UnseenAction = "raise",
    ) -> Any:
        """Predict for each row of `newdata`, or for the rows used in the fit.

        Args:
            newdata: a table with the formula's columns, including the offset's. A row with a missing value
                gives NaN, and so, with a warning, does a row whose mean is outside the family's range.
            type: "response" for the mean, "link" for the linear predictor, "terms" for each term's centred
                contribution to it, or "zero" for the probability of a zero. With a zero or dispersion
                formula, "conditional" is the main formula's mean, "structural_zero" the probability of
                inflation, and "dispersion" each row's phi, theta or precision.
            se: whether to add standard errors and a confidence interval.
            interval: "confidence" for the predicted value, or "prediction" for a new response.
            level: the interval's coverage.
            offset: the new rows' offset, where the fit was given its own as an array.
            weights: for a prediction interval or type="zero", the new rows' prior weights or numbers of
                trials. By default they are computed from `newdata` as the fit's were.
            random_effects: whether to add the conditional modes of the random effects.
            unseen: for a factor level that the fit did not see, "raise" a `DataError` or give "nan". In a
                penalised fit, "zero" gives it a coefficient of zero.

        Returns:
            A Series, or with `se` or `interval` a DataFrame of `fit`, `se`, `lower` and `upper`. Each of
            these has a column for each term under type="terms", and for each category of a categorical
            response. Lazy `newdata` gives a lazy result: a Dask Series or frame, a Polars `LazyFrame`, or
            for Parquet a `pyarrow.RecordBatchReader`.

        Examples:
            >>> from glmform import glm
            >>> fit = glm("y ~ g", {"y": [1, 3, 4, 8], "g": ["a", "a", "b", "b"]}, "poisson")
            >>> fit.predict({"g": ["b", "c"]}, unseen="nan").round(3).tolist()
            [6.0, nan]
            >>> fit.predict({"g": "a"}, interval="confidence").round(2)
               fit   se  lower  upper
            0  2.0  1.0   0.75   5.33
        """
        interval = "confidence" if se and interval is None else interval
        request = PredictionRequest(
            newdata is not None, type, interval, level, offset, weights, random_effects, unseen
        )
        predictor = request.build_predictor(
            self._estimate,
            lambda: self._column_means,
            lambda: fit_distribution(self._model if self._given_call else None, self._estimate),
        )
        if newdata is None:
            return label_predictions(
                predictor, predict_fitted_rows(predictor, self._model), self._model.collect_row_labels()
            )
        return build_new_predictions(request.bind_new_row_arguments(predictor), newdata, self._given_call)

    @cached_property
    def _column_means(self) -> Array:
        return compute_column_means(self._model, self._estimate)

    @with_execution_context
    def tidy(
        self,
        exponentiate: bool = False,
        level: float = 0.95,
        method: Literal["wald", "profile"] | None = None,
    ) -> pd.DataFrame:
        """Return the coefficients as a DataFrame.

        Args:
            exponentiate: whether to give exp() of the estimates and limits. As in R's broom, `se` stays
                on the link's scale.
            level: the intervals' coverage.
            method: "wald", the default, or "profile" intervals. The tests are Wald's. A fit on the edge of
                the mean's range has no Wald errors, so by default its intervals and tests use the likelihood.

        Returns:
            A row for each coefficient, with `term`, `estimate`, `se`, `statistic`, `p`, `lower` and `upper`.

        Examples:
            >>> from glmform import glm
            >>> fit = glm("y ~ g", {"y": [1, 3, 5, 7], "g": ["a", "a", "b", "b"]}, "poisson")
            >>> fit.tidy(exponentiate=True)["estimate"].round(2).tolist()
            [2.0, 3.0]
        """
        return build_coefficient_frame(self._estimate, self._likelihood, exponentiate, level, method)

    @with_execution_context
    def ratios(
        self,
        level: float = 0.95,
        method: Literal["wald", "profile"] | None = None,
        *,
        terms: Names | None = None,
    ) -> Ratios:
        """Return odds, rate, risk, hazard or mean ratios, with reference rows and a test for each term.

        Levels are compared with a reference level, whichever contrasts the fit used.

        Args:
            level: the intervals' coverage.
            method: "wald", or "profile" for intervals and tests of terms from the likelihood. The default
                is "wald", except for a fit on the edge of the mean's range.
            terms: the terms to show, by their labels or by a column that they read; by default all.

        Returns:
            A table of `term`, `level`, `estimate`, `se`, `lower`, `upper` and `p`, with `term_df` and
            `term_p` on each term's first row. Where a ratio depends on other variables, `given` says at
            which of their values it holds.

        Examples:
            >>> from glmform import glm
            >>> fit = glm("y ~ g", {"y": [1, 3, 5, 7], "g": ["a", "a", "b", "b"]}, "poisson")
            >>> fit.ratios(terms="g")["estimate"].round(2).tolist()
            [1.0, 3.0]
        """
        return build_ratios(self._estimate, self._likelihood, level, method, terms)

    @with_execution_context
    def emmeans(
        self,
        terms: Names,
        by: Names | None = None,
        at: Mapping[str, object] | None = None,
        type: Literal["response", "link", "conditional"] = "response",
        level: float = 0.95,
    ) -> MarginalMeans:
        """Return estimated marginal means, as R's emmeans does.

        The linear predictor is averaged with equal weights over the other factors' levels, with numbers at
        their means. The offset is included: `at={"exposure": 1000}` gives rates per 1000.

        Args:
            terms: a variable, or several as a list or as R's "~ a * b | by". `[]` gives the overall mean.
            by: variables within each of whose values `pairs()` compares the means.
            at: values for some variables, such as `{"age": [40, 60]}`.
            type: "response" for the mean, or "link" for the linear predictor. As in R, "response" also
                undoes a left side such as `log(y)`. "conditional" is the main formula's mean in a
                zero-inflated or hurdle model.
            level: the intervals' coverage.

        Returns:
            A table of the variables, `estimate`, `se`, `lower` and `upper`. Its `pairs()` compares the means.

        Examples:
            >>> from glmform import glm
            >>> fit = glm("y ~ x", {"y": [1, 3, 4, 8], "x": [1, 2, 3, 4]})
            >>> fit.emmeans("x", at={"x": [2, 3]})["estimate"].round(2).tolist()
            [2.9, 5.1]
        """
        return build_marginal_means(self._estimate, self._grid.fix_values(at), terms, by, type, level)

    @with_execution_context
    def average_predictions(
        self,
        terms: Names | None = None,
        by: Names | None = None,
        at: Mapping[str, object] | None = None,
        weights: object = None,
        newdata: object = None,
        level: float = 0.95,
    ) -> MarginalMeans:
        """Return means standardised over the rows, which is g-computation.

        Every row is set to each combination of `terms` in turn, and the predicted means are averaged, as
        in R's `marginaleffects::avg_predictions`.

        Args:
            terms: the variables to set. A factor takes each level, and a number its values in `at`.
            by: columns or expressions, in the model or not, whose observed values define subgroups of rows.
            at: values to set every row to, such as `{"age": [40, 60]}`.
            weights: a column, an expression or values to weight the rows by, besides their frequencies.
            newdata: a standard population to average over, in any form that `glm` takes; by default the
                fitted rows. It need not have the variables in `terms` and `at`.
            level: the intervals' coverage.

        Returns:
            A table of the variables, `estimate`, `se`, `lower` and `upper`. Its `pairs()` gives
            standardised differences, ratios and odds ratios.

        Examples:
            >>> from glmform import glm
            >>> data = {"y": [0, 0, 1, 0, 1, 1, 0, 1], "treated": [0, 0, 0, 0, 1, 1, 1, 1]}
            >>> risks = glm("y ~ treated", data, "binomial").average_predictions("treated")
            >>> risks["estimate"].round(2).tolist()
            [0.25, 0.75]
            >>> risks.pairs(reference=0, scale="ratio")["estimate"].round(2).tolist()
            [3.0]
        """
        request = PopulationRequest(self._given_call, lambda: self._model, by, weights, newdata)
        return build_average_predictions(self._estimate, self._grid.fix_values(at), terms, request, level)

    @with_execution_context
    def marginal_effects(
        self,
        variables: Names | Mapping[str, object] | None = None,
        level: float = 0.95,
        *,
        at: Mapping[str, object] | None = None,
        by: Names | None = None,
        weights: object = None,
        newdata: object = None,
    ) -> Table:
        """Return average marginal effects on the response scale, as `marginaleffects::avg_slopes` does.

        A number's effect is the mean's slope, through every term and offset that is computed from it. A
        factor, a 0/1 number, or one that enters through `factor()` or `cut()` has each level against the
        first.

        Args:
            variables: columns of the data; by default all that the terms use. A dict states the changes:
                `{"x": [a, b]}` is from a to b, `{"x": d}` an increase of d, and `{"x": None}` the default.
            level: the intervals' coverage.
            at: values to set every row to. Several values give an effect at each.
            by: columns or expressions, in the model or not, whose observed values define subgroups of rows.
            weights: a column, an expression or values to weight the rows by, besides their frequencies.
                Prior weights count only if they are given here.
            newdata: the rows to average over; by default the fitted ones.

        Returns:
            A table of `term`, `contrast`, any `at` and `by` columns, `estimate`, `se`, `lower`, `upper`,
            `statistic` and `p`.

        Examples:
            >>> from glmform import glm
            >>> fit = glm("y ~ x", {"y": [1, 3, 4, 8], "x": [1, 2, 3, 4]})
            >>> fit.marginal_effects({"x": 10})["estimate"].round(2).tolist()
            [22.0]
        """
        request = PopulationRequest(self._given_call, lambda: self._model, by, weights, newdata)
        return build_marginal_effects(self._estimate, self._grid.fix_values(at), variables, request, level)

    def estimate_contrast(self, text: str | Sequence[str] | Mapping[str, str], level: float = 0.95) -> Table:
        """Estimate an expression in the coefficients, by the delta method if it is not linear.

        Args:
            text: an expression such as "gb - gc" or "exp(gb) / exp(2 * gc)", a list of them, or a dict from
                labels to expressions. It may use arithmetic and the formula's functions of one number.
            level: the intervals' coverage.

        Returns:
            A table of `contrast`, `estimate`, `se`, `lower`, `upper`, and the `statistic` and `p` of the
            test that the expression is 0.

        Examples:
            >>> from glmform import glm
            >>> fit = glm("y ~ x", {"y": [1, 3, 4, 8], "x": [1, 2, 3, 4]})
            >>> fit.estimate_contrast("-(Intercept) / x")["estimate"].round(2).tolist()
            [0.68]
        """
        return build_contrast_table(self._estimate, text, level)

    @with_execution_context
    def predict_total(
        self,
        newdata: object,
        by: Names | None = None,
        *,
        weights: object = None,
        offset: object = None,
        level: float = 0.95,
    ) -> Table:
        """Predict the sum of new rows' responses, such as a claims reserve, with its prediction error.

        Args:
            newdata: the rows, in any form that `glm` takes. A missing value is an error.
            by: columns or expressions whose values each get a total.
            weights: the rows' exposures or numbers of trials, where the response is a rate or a proportion.
                They multiply the means. By default each row counts once.
            offset: the rows' offset, where the fit was given its own as an array.
            level: the intervals' coverage.

        Returns:
            A table of the summed means, `estimate`, with their estimation error `se` and limits `lower` and
            `upper`; the responses' own standard deviation, `process_se`; and both errors combined, in
            `prediction_se`, `prediction_lower` and `prediction_upper`.

        Examples:
            >>> from glmform import glm
            >>> fit = glm("y ~ g", {"y": [1, 3, 5, 7], "g": ["a", "a", "b", "b"]}, "poisson")
            >>> total = fit.predict_total({"g": ["a", "b"]}).to_frame()
            >>> total[["estimate", "se", "prediction_se"]].round(2).values.tolist()
            [[8.0, 2.0, 3.46]]
        """
        request = PopulationRequest(self._given_call, lambda: self._model, by, weights, newdata, offset)
        return build_total_table(self._estimate, request, level)

    @with_execution_context
    def dose(
        self,
        p: float | Sequence[float] = 0.5,
        variable: str | None = None,
        by: Names | None = None,
        at: Mapping[str, object] | None = None,
        level: float = 0.95,
    ) -> Table:
        """Return the dose at which the mean is `p`, as R's `MASS::dose.p` does: `dose(0.5)` is the ED50.

        Args:
            p: one or more means, which for a binomial model are probabilities.
            variable: the column of doses, where the model has several numbers.
            by: the groups; by default every factor, and every variable in `at`. Others are as in `emmeans`.
            at: values for other variables.
            level: the intervals' coverage.

        Returns:
            A table of the groups, `mean`, `estimate`, `se`, `lower` and `upper`. As in R, they are of the
            dose as the formula has it, such as `log(dose)`. The columns `dose`, `dose_lower` and
            `dose_upper` then give it in its own units.

        Examples:
            >>> from glmform import glm
            >>> fit = glm("cbind(dead, 10 - dead) ~ mg", {"dead": [2, 5, 8], "mg": [1, 2, 3]}, "binomial")
            >>> fit.dose(0.5)["estimate"].round(2).tolist()
            [2.0]
        """
        return build_dose_table(self._estimate, self._grid.fix_values(at), p, variable, by, level)

    @with_execution_context
    def build_rating_table(
        self,
        *,
        base: Mapping[str, object] | Literal["exposure"] | None = None,
        at: Mapping[str, object] | None = None,
        exposure: object = None,
        level: float = 0.95,
    ) -> Table:
        """Return a log-link model as a base rate times a relativity for each level of each rating factor.

        Args:
            base: the base level of some factors, or "exposure" for each one's level with the most exposure.
                By default, a factor's reference level and a number's value with the most exposure.
            at: the values at which to list some numeric columns. By default, all of at most 100 distinct
                values, and otherwise round numbers.
            exposure: a column, an expression or an array; by default the prior weight times exp(offset).
            level: the intervals' coverage.

        Returns:
            A table of `term`, `level`, `relativity`, `lower`, `upper` and `exposure`, with `credibility` for
            random effects. Its first row has the base rate and the total exposure.

        Examples:
            >>> from glmform import glm
            >>> data = {"claims": [1, 3, 5, 7], "area": ["a", "a", "b", "b"], "years": [10, 30, 20, 20]}
            >>> table = glm("claims ~ area + offset(log(years))", data, "poisson").build_rating_table()
            >>> table["relativity"].round(2).tolist(), table["exposure"].round().tolist()
            ([0.1, 1.0, 3.0], [80.0, 40.0, 40.0])
        """
        options = RatingOptions(base, at, level)
        return build_rating_table(
            self._estimate, self._call, lambda: self._model, lambda: self._grid, exposure, options
        )

    def to_sql(
        self,
        dialect: Literal["sqlite", "duckdb", "postgresql"],
        *,
        type: Literal["response", "link"] = "response",
        outcome: str | float | None = None,
        random_effects: bool = True,
    ) -> str:
        """Return one SQL expression that equals `predict`. It needs sqlglot.

        Args:
            dialect: the database that will run it.
            type: "response" for the mean, or "link" for the linear predictor.
            outcome: for an ordinal or multinomial response, the category whose probability it gives.
            random_effects: whether to include the groups' effects. A new group's random effect is 0.

        Returns:
            An expression over the data's columns. It is NULL for a missing value or an unseen level.

        Examples:
            >>> import sqlite3
            >>> from glmform import glm
            >>> fit = glm("y ~ g", {"y": [1, 3, 5, 7], "g": ["a", "a", "b", "b"]}, "poisson")
            >>> connection = sqlite3.connect(":memory:")
            >>> query = f"SELECT ROUND({fit.to_sql('sqlite')}, 3) FROM (SELECT 'b' AS g)"
            >>> connection.execute(query).fetchone()
            (6.0,)
            >>> connection.close()
        """
        return export_sql(self._estimate, dialect, type, outcome, random_effects)

    @cached_property
    def _grid(self) -> ReferenceGrid:
        return build_reference_grid(self._model, self._estimate, self._call.context)

    @property
    def _likelihood(self) -> Likelihood:
        return Likelihood(
            self._given_call is not None,
            lambda: self._model,
            lambda level, indices: self.confint(level, "profile", parm=indices).to_numpy(),
        )

    @with_execution_context
    def plot(self, axes: AxesArgument = None, seed: Seed = 7919) -> Figure:
        """Draw residuals against fitted values, a Q-Q plot, a scale-location plot and leverages.

        For 0/1 data the third panel shows the fitted values by response. For any class but a plain GLM
        the fourth shows observed against fitted values. A large table is drawn as a random sample and its
        extremes, with trends from all rows. Plots need matplotlib.

        Args:
            axes: four matplotlib axes to draw on; by default, those of a new figure.
            seed: for the quantile residuals, which are randomised where the response is discrete. It
                must differ from the seed that simulated the data, and so the default is not 0.

        Returns:
            The matplotlib figure.

        Examples:
            >>> from glmform import glm
            >>> fit = glm("y ~ x", {"y": [1, 3, 2, 6, 4, 9], "x": [1, 2, 3, 4, 5, 6]}, "poisson")
            >>> len(fit.plot().axes)
            4
        """
        return draw_diagnostics(self._model, self._estimate, axes, seed)

    @with_execution_context
    def plot_effects(
        self,
        variables: Names | None = None,
        axes: AxesArgument = None,
        *,
        by: str | None = None,
        at: Mapping[str, object] | None = None,
        level: float = 0.95,
        observed: bool = True,
        type: Literal["response", "link"] = "response",
        reference: object = None,
        log_x: bool | Names | None = None,
        share_y: bool = False,
        exposure: bool = False,
    ) -> Figure:
        """Draw the fitted mean against each variable, with its band and the data.

        The other variables are held as in `emmeans`. Circles are rows, or bins of rows, adjusted to
        those values. Crosses are crude means, adjusted for the offset alone.

        Args:
            variables: columns of the data; by default all that the terms use.
            axes: matplotlib axes to draw on, one for each variable; by default, those of a new figure.
            by: a variable whose values each get a curve.
            at: values for the other variables, such as `{"years": 1000}` for rates per 1000.
            level: the bands' coverage.
            observed: whether to draw the data. A loaded model has none, nor has a ratio or difference.
            type: "link" for the scale of the linear predictor.
            reference: a value of the variable, or a dict such as `{"age": 50}`, against which to draw the
                odds, rate or mean ratio; under the identity link or `type="link"`, the difference.
            log_x: whether the numbers' axes are logarithmic, or the names of those that are. By default,
                those of numbers that the formula uses only inside a logarithm.
            share_y: whether all panels have the same y range.
            exposure: whether to draw bars of the exposure, weight or number of rows.

        Returns:
            The matplotlib figure.

        Examples:
            >>> from glmform import glm
            >>> fit = glm("y ~ x", {"y": [1, 3, 2, 6, 4, 9], "x": [1, 2, 3, 4, 5, 6]}, "poisson")
            >>> fit.plot_effects(reference=2).axes[0].get_ylabel().splitlines()
            ['Rate ratio', 'against x = 2']
        """
        options = EffectOptions(variables, by, at, level, observed, type, reference, log_x, share_y, exposure)
        model, context = (None, None) if self._given_call is None else (self._model, self._call.context)
        return draw_effects(model, self._estimate, self._grid, context, options, axes)

    @with_execution_context
    def plot_coefficients(
        self,
        terms: Names | None = None,
        axes: AxesArgument = None,
        *,
        level: float = 0.95,
        exponentiate: bool = False,
    ) -> Figure:
        """Draw coefficients with the intervals of `tidy`. An `i()` term is drawn as an event study.

        Args:
            terms: the terms, by their labels or by a column that they read. By default the `i()` terms if
                there are any, and otherwise all parametric terms but the intercept.
            axes: matplotlib axes to draw on, one for each event study; by default, those of a new figure.
            level: the intervals' coverage.
            exponentiate: whether to draw ratios, on a logarithmic axis.

        Returns:
            The matplotlib figure.

        Examples:
            >>> from glmform import glm
            >>> data = {"y": [1, 2, 2, 3, 6, 8], "t": [-1, -1, 0, 0, 1, 1]}
            >>> glm("y ~ i(t, ref = -1)", data).plot_coefficients().axes[0].get_xlabel()
            't'
        """
        return draw_coefficients(
            self._estimate, self.tidy(exponentiate, level), terms, exponentiate, level, axes
        )

    @with_execution_context
    def plot_lift(
        self, newdata: object = None, bins: int = 10, *, ax: Axes | None = None, **options: Unpack[RowOptions]
    ) -> Figure:
        """Draw the table of `compute_lift`: observed and expected means, above bars of exposure.

        Args:
            newdata: any table that `glm` takes, with the response; by default the fitted rows.
            bins: the number of bins, of about equal exposure, into which the predictions are sorted.
            ax: the matplotlib axes to draw on; by default those of a new figure.
            **options: `offset`, `weights`, `frequencies` and `unseen`, as in `evaluate`.

        Returns:
            The matplotlib figure.

        Examples:
            >>> from glmform import glm
            >>> fit = glm("y ~ x", {"y": [1, 3, 2, 6, 4, 9], "x": [1, 2, 3, 4, 5, 6]}, "poisson")
            >>> fit.plot_lift(bins=3).axes[0].get_ylabel()
            'Mean y'
        """
        return draw_lift(self._open_sample(newdata, options), bins, ax)

    @with_execution_context
    def plot_roc(
        self,
        newdata: object = None,
        *,
        ax: Axes | None = None,
        level: float = 0.95,
        **options: Unpack[RowOptions],
    ) -> Figure:
        """Draw the ROC curve with its area; for a categorical response, each category's against the others.

        Args:
            newdata: any table that `glm` takes, with the response; by default the fitted rows.
            ax: the matplotlib axes to draw on; by default those of a new figure.
            level: the coverage of DeLong's interval for the area.
            **options: `offset`, `weights`, `frequencies` and `unseen`, as in `evaluate`.

        Returns:
            The matplotlib figure.

        Examples:
            >>> from glmform import glm
            >>> fit = glm("y ~ x", {"y": [0, 0, 1, 0, 1, 1], "x": [1, 2, 3, 4, 5, 6]}, "binomial")
            >>> fit.plot_roc().axes[0].get_legend().get_texts()[0].get_text()[:9]
            'AUC 0.889'
        """
        return draw_roc(self._open_sample(newdata, options), level, ax)

    @with_execution_context
    def plot_calibration(
        self,
        newdata: object = None,
        bins: int = 10,
        *,
        ax: Axes | None = None,
        level: float = 0.95,
        **options: Unpack[RowOptions],
    ) -> Figure:
        """Draw observed against predicted means in bins; for a categorical response, of each category.

        Args:
            newdata: any table that `glm` takes, with the response; by default the fitted rows.
            bins: the number of bins, of about equal exposure, into which the predictions are sorted.
            ax: the matplotlib axes to draw on; by default those of a new figure.
            level: the coverage of the observed means' intervals.
            **options: `offset`, `weights`, `frequencies` and `unseen`, as in `evaluate`.

        Returns:
            The matplotlib figure.

        Examples:
            >>> from glmform import glm
            >>> fit = glm("y ~ x", {"y": [0, 0, 1, 0, 1, 1], "x": [1, 2, 3, 4, 5, 6]}, "binomial")
            >>> fit.plot_calibration(bins=3).axes[0].get_xlabel()
            'Predicted probability'
        """
        return draw_calibration(self._open_sample(newdata, options), bins, level, ax)

    @with_execution_context
    def plot_rootogram(
        self,
        newdata: object = None,
        *,
        ax: Axes | None = None,
        max_count: int | None = None,
        **options: Unpack[RowOptions],
    ) -> Figure:
        """Draw a hanging rootogram, which compares the observed and expected frequency of each count.

        Args:
            newdata: any table that `glm` takes, with the response; by default the fitted rows.
            ax: the matplotlib axes to draw on; by default those of a new figure.
            max_count: the largest count drawn; by default just beyond 99.5% of the rows, and at most 100.
            **options: `offset`, `weights`, `frequencies` and `unseen`, as in `evaluate`.

        Returns:
            The matplotlib figure.

        Examples:
            >>> from glmform import glm
            >>> fit = glm("y ~ x", {"y": [1, 3, 2, 6, 4, 9], "x": [1, 2, 3, 4, 5, 6]}, "poisson")
            >>> len(fit.plot_rootogram(max_count=5).axes[0].patches)
            6
        """
        return draw_rootogram(self._open_sample(newdata, options), max_count, ax)

    @with_execution_context
    def save(
        self, path: str | os.PathLike[str] | Writer[str] | Writer[bytes], *, groups: bool = True
    ) -> None:
        """Write the model as JSON, from which `load` can predict and print the summary.

        The file holds no rows, row labels, code or identifiers from `subset`. It does hold the formula, the
        factors' levels, each predictor's mean and range, and a spline's knots. To keep the rows too, for
        residuals and refits, use pickle.

        Args:
            path: A path, where an existing file is replaced atomically, or a file object open for writing
                text or bytes, which is left open.
            groups: whether to write the labels and the conditional modes of the random effects' groups.
                Without them, the loaded model predicts only with `random_effects=False`.

        Examples:
            >>> from io import BytesIO
            >>> from glmform import glm, load
            >>> file = BytesIO()
            >>> glm("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 5, 8]}).save(file)
            >>> load(BytesIO(file.getvalue())).formula
            'y ~ x'
        """
        validate_choice("groups", groups, (True, False))
        log_likelihood = self.loglik  # Sets `ml_dispersion`, so it precedes any copy of the estimate.
        estimate = self._estimate
        if not groups and isinstance(estimate, AbsorbedEstimate):
            estimate = estimate.omit_groups()
        elif not groups:
            estimate = require_random_effects(estimate, "save(groups=False)").omit_groups()
        saved = SavedModel(
            replace(
                estimate,
                boundary_statistics=self._boundary_statistics,
                null_intercepts=self._baseline.null_intercepts,
            ),
            redact_subset(self._call_text, self._given_call and self._given_call.subset),
            self._missing,
            tuple(map(redact_row_labels, self._warnings)),
            self.null_deviance,
            log_likelihood,
            self._column_means,
            self._grid if self._given_call else vars(self).get("_grid"),
        )
        write_file(path, serialize_model(saved))

    @classmethod
    def _from_saved(cls, saved: SavedModel) -> Self:
        fit = cls(None, None, saved.estimate, saved.missing, saved.warnings)
        fit._call_text, fit._column_means = saved.call, saved.column_means
        fit.null_deviance, fit.loglik = saved.null_deviance, saved.loglik
        if saved.grid is not None:
            fit._grid = saved.grid
        return fit

    def __getstate__(self) -> dict[str, Any]:
        """Pickle only the columns that the model uses. The rows are encoded again on demand."""
        formula, clusters = self._estimate.encoding.formula, self._sandwich.columns if self._sandwich else []
        call = self._given_call and drop_unused_columns(self._given_call, formula, clusters)
        return vars(self) | {"_given_call": call, "_given_model": None}

    def __copy__(self) -> Self:
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))
        return copy

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A fit's data is immutable, so a copy shares it, with all its columns."""
        return self.__copy__()
