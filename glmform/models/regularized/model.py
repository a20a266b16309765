"""The lasso, ridge and elastic net as a model class."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Self, cast

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.errors import (
    ConvergenceWarning,
    DataError,
    GLMError,
    GLMWarning,
    SeparationWarning,
    format_truncated_list,
)
from glmform.families.categorical import CategoricalFamily
from glmform.formula import Encoding, Rows
from glmform.formula.algebra.terms import with_terms
from glmform.models.estimate import Estimate
from glmform.models.fit_warnings import collect_fit_warnings
from glmform.models.folds import Folds, build_folds
from glmform.models.glm import GLM
from glmform.models.multi_predictor import MultiPredictorModel
from glmform.models.regularized.estimate import RegularizedEstimate
from glmform.models.regularized.fitting import PathFitter
from glmform.models.regularized.options import ElasticNet
from glmform.models.shape import AlternatingOptimizer
from glmform.optimize import InvalidStartError
from glmform.threads import limit_blas_threads


@dataclass(slots=True)
class RegularizedModel(GLM):
    """A plain, ordinal or multinomial model, `base_model`, with a penalty on its coefficients."""

    base_model: GLM
    options: ElasticNet

    @classmethod
    def from_options(cls, model: GLM, options: ElasticNet) -> Self:
        if isinstance(model, MultiPredictorModel) and (
            model.encoding.structure.predictors or not isinstance(model.family, CategoricalFamily)
        ):
            raise GLMError(
                "penalty= is for a family with one linear predictor and for ordinal and multinomial "
                "responses, not for a zero or dispersion model or the beta families. Remove penalty=, or "
                "use family='tweedie', 'negative_binomial' or 'quasibinomial'."
            )
        return cls.from_model(model, base_model=model, options=options)

    def with_encoding(self, encoding: Encoding, rows: Source[Rows]) -> Self:
        return self.from_options(self.base_model.with_encoding(encoding, rows), self.options)

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return self.base_model.parameter_names

    @limit_blas_threads()
    def fit(self, start: Array | None = None) -> RegularizedEstimate:
        if start is not None:
            raise GLMError("start does not apply with penalty=, whose path starts from the null model.")
        null, is_penalized = self._fit_unpenalized_terms()
        base, options, folds = self.base_model, self.options, self._build_folds()
        indices = np.arange(self.layout.width)[None]
        if isinstance(base, MultiPredictorModel):
            indices = base.parameter_map.column_indices
        fitter = PathFitter(self, null, is_penalized, indices, folds)
        estimate = fitter.fit_path(null.family, options, True)
        if not self.family.estimates_shape:
            return estimate
        # Deviances are comparable only under one theta or power: its estimate at the first chosen strength.
        fixed = replace(options, strength=estimate.penalty.strength)
        optimizer = AlternatingOptimizer(self, lambda _, family, start: fitter.fit_path(family, fixed, False))
        return fitter.fit_path(optimizer.maximize_jointly(None).family, options, True)

    def collect_warnings(self, estimate: Estimate) -> list[GLMWarning]:
        base = self.base_model
        warnings = (
            base.collect_warnings(estimate)
            if isinstance(base, MultiPredictorModel)
            else collect_fit_warnings(self, estimate)
        )
        estimate = cast(RegularizedEstimate, estimate)
        if estimate.diverging_names:
            message = (
                f"Separation: the penalty leaves out {format_truncated_list(estimate.diverging_names)}, for "
                "which there is no finite estimate. The large values shown give the limiting fit. "
                "Penalise the terms involved, or merge their levels."
            )
            warnings.append(SeparationWarning(message))
        if (validation := estimate.path.cross_validation) is not None and not validation.converged:
            message = (
                "Some fits to the training sets did not converge, so cv_deviance is approximate. Raise "
                "max_iter, or give larger values of strength."
            )
            warnings.append(ConvergenceWarning(message))
        return warnings

    def compute_null_deviance(self, estimate: Estimate) -> float:
        return self.base_model.compute_null_deviance(estimate)

    def fit_null_model(self, estimate: Estimate) -> Estimate | None:
        return self.base_model.fit_null_model(estimate)

    def compute_log_likelihood(self, estimate: Estimate) -> float:
        return self.base_model.compute_log_likelihood(estimate)

    def _build_folds(self) -> Folds | None:
        """A single strength is cross-validated only if the options say how."""
        options, structure = self.options, self.encoding.structure
        if isinstance(options.strength, float) and options.folds == ElasticNet.folds and not options.cluster:
            return None
        folds = structure.get_argument("folds") or int(options.folds)
        return build_folds(self, folds, options.seed, structure.get_argument("cluster"))

    def _fit_unpenalized_terms(self) -> tuple[Estimate, Array]:
        """Return the fit of the unpenalised columns alone, and a mask of the penalised columns."""
        encoding = self.encoding
        formula, penalized = encoding.formula, encoding.structure.penalized_terms
        exceptions = set(
            formula.terms if penalized is None or self.options.strength == 0 else penalized.exceptions
        )
        is_kept = [term in exceptions for term in formula.terms]
        is_penalized, term_columns = np.ones(self.layout.width, dtype=bool), {}
        stop = int(formula.intercept)
        is_penalized[:stop] = False
        for label, columns in compress(encoding.term_columns.items(), is_kept):
            is_penalized[columns], term_columns[label] = False, range(stop, stop := stop + len(columns))
        reduced = replace(
            encoding,
            formula=with_terms(formula, compress(formula.terms, is_kept)),
            terms=tuple(compress(encoding.terms, [True] * formula.intercept + is_kept)),
            column_names=tuple(compress(encoding.column_names, ~is_penalized)),
            term_columns=term_columns,
        )
        try:
            null = self.base_model.with_encoding(reduced, self.rows).fit()
        except InvalidStartError:
            raise GLMError(
                "The unpenalised terms give no valid means, so the path has no start. Add an intercept, "
                "or use a link that keeps the mean in range."
            ) from None
        if null.separation is not None and null.separation.rows >= self.response_summary.totals.rows:
            raise DataError(
                "The unpenalised terms alone fit every row perfectly, so there is no finite estimate. Check "
                "that the response varies, and use a positive strength with fewer terms in unpenalized."
            )
        return null, is_penalized
