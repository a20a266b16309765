"""scikit-learn estimators that fit with `glm`. They need the `sklearn` extra."""

from collections.abc import Mapping
from copy import copy
from dataclasses import fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from narwhals import from_native
from narwhals.dependencies import is_into_dataframe
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import check_array, check_consistent_length
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from glmform.api.fitting import glm
from glmform.arrays import Array
from glmform.errors import DataError, FormulaError, GLMError, GLMWarning, emit_warning, validate_choice
from glmform.families import Family, Ordinal, resolve_family
from glmform.families.categorical import CategoricalFamily
from glmform.fit import Fit
from glmform.formula.syntax.parser import parse_sides
from glmform.inference.prediction.new_rows import UnseenAction
from glmform.links import Link
from glmform.models.gee import WorkingCorrelation
from glmform.models.regularized import ElasticNet, PenaltyName
from glmform.models.regularized.options import resolve_penalty
from glmform.models.survey import SurveyDesign

__all__ = ["GLMClassifier", "GLMRegressor"]

# This multiple of a separating direction takes the probabilities of new rows to their limits.
LIMIT_DISTANCE = 1e4


class _FormulaEstimator(BaseEstimator):
    """Builds the data and the call of `glm` from scikit-learn's arguments."""

    fit_: Fit
    penalty: PenaltyName | ElasticNet | None

    def set_params(self, **params: Any) -> Self:
        """Set arguments of the estimator, or with the prefix `penalty__` those of its `ElasticNet`.

        Args:
            **params: the new values, by name.

        Returns:
            This estimator.

        Examples:
            >>> from glmform.sklearn import GLMRegressor
            >>> print(GLMRegressor(penalty="ridge").set_params(penalty__strength=0.1).penalty)
            ElasticNet(strength = 0.1, l1_ratio = 0.0)
        """
        names = [name for name in params if name.startswith("penalty__")]
        if changes := {name.removeprefix("penalty__"): params.pop(name) for name in names}:
            if (penalty := resolve_penalty(params.get("penalty", self.penalty))) is None:
                raise GLMError(f"{names[0]} needs a penalty, such as penalty='lasso', but penalty is None.")
            for name in changes:
                validate_choice("The name after penalty__", name, [field.name for field in fields(penalty)])
            params["penalty"] = replace(penalty, **changes)
        super().set_params(**params)
        return self

    def _fit_response(self, X: Any, y: Any, sample_weight: Any, family: Any, weight_type: str) -> Self:
        options = {name: getattr(self, name) for name in self._get_param_names()}
        formula, frame = options.pop("formula"), self._convert_features(X, reset=True)
        validate_choice("weight_type", weight_type, ("frequencies", "weights"))
        options.pop("weight_type")
        check_consistent_length(frame, y, sample_weight)
        if not isinstance(formula, str) or parse_sides(formula)[0] is not None:
            raise FormulaError(
                f"formula must be a right side such as '~ x + g', not {formula!r}: y is the response."
            )
        if sample_weight is not None:
            weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
            if weights.ndim != 1 or not weights.any():
                raise DataError(
                    "sample_weight must have one number for each row, and they cannot all be zero."
                )
            is_count = weight_type == "frequencies" and (weights == np.rint(weights)).all()
            options["frequencies" if is_count else "weights"] = weights
        response = "y"
        while response in frame.columns:
            response += "_"
        text = f"{response} {formula if parse_sides(formula)[1] else f'~ {formula}'}"
        self.fit_ = glm(
            text, frame.assign(**{response: y}), na_action="raise", **options | {"family": family}
        )
        self.n_iter_ = self.fit_.iterations
        return self

    def _convert_features(self, X: Any, reset: bool) -> pd.DataFrame:
        """Return `X` as a frame. Columns without text names are called x0, x1 and so on."""
        if is_into_dataframe(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
            frame = X if isinstance(X, pd.DataFrame) else from_native(X, eager_only=True).to_pandas()
        else:
            frame = pd.DataFrame(validate_data(self, X, reset=reset), copy=False)
        names = getattr(self, "feature_names_in_", [f"x{index}" for index in range(frame.shape[1])])
        return frame.set_axis(list(names), axis=1)

    def _predict_means(self, X: Any) -> Array:
        check_is_fitted(self, "fit_")
        frame = self._convert_features(X, reset=False)
        # A training set can lack a rare level, whose penalised coefficient is then zero.
        unseen: UnseenAction = "raise" if self.penalty is None else "zero"
        means = self.fit_.predict(frame, unseen=unseen).to_numpy(copy=True)
        if (is_undefined := np.isnan(means)).any():
            finite = _select_finite_fit(self.fit_, LIMIT_DISTANCE if is_classifier(self) else 0.0)
            means[is_undefined] = finite.predict(frame, unseen=unseen).to_numpy()[is_undefined]
            if len(rows := np.argwhere(np.isnan(means))):
                raise DataError(
                    f"Row {rows[0, 0]} of X has no prediction. Check it for missing values (NaN)."
                )
            message = (
                "The training rows are collinear or separated, and do not determine some predictions. These "
                "come from one of many equally good fits. For a unique one, set penalty='ridge'."
            )
            emit_warning(GLMWarning(message))
        return means


def _select_finite_fit(fit: Fit, distance: float) -> Fit:
    """Return the fit with aliased coefficients at zero, and diverging ones moved by `distance`."""
    finite = copy(fit)
    finite._estimate = fit._estimate.select_finite_solution(distance)
    return finite


class GLMRegressor(RegressorMixin, _FormulaEstimator):
    """A scikit-learn regressor for any model that `glm` fits to a numeric response.

    Args:
        formula: the right side of the formula. It names the columns of `X`, or x0, x1, ... for an array.
        family: as in `glm`, like the arguments that are not listed here.
        offset: a column of `X` or an expression, such as `"log(exposure)"`.
        weight_type: with "frequencies", a `sample_weight` of integers counts identical rows, as scikit-learn
            defines it, and any other is prior weights. With "weights" it is always prior weights.

    Attributes:
        fit_: the `Fit`.

    Examples:
        >>> from glmform.sklearn import GLMRegressor
        >>> model = GLMRegressor("~ x0", "poisson").fit([[0], [1], [2], [3]], [1, 2, 4, 8])
        >>> model.predict([[4]]).round(3).tolist()
        [16.0]
    """

    def __init__(
        self,
        formula: str = "~ .",
        family: str | Family = "gaussian",
        link: str | Link | None = None,
        *,
        penalty: PenaltyName | ElasticNet | None = None,
        offset: str | None = None,
        zero_inflation: str | None = None,
        hurdle: str | None = None,
        dispersion_formula: str | None = None,
        correlation: WorkingCorrelation | None = None,
        design: SurveyDesign | None = None,
        method: str | None = None,
        quadrature_points: int = 1,
        contrasts: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
        weight_type: str = "frequencies",
        max_iter: int = 100,
        tol: float = 1e-6,
        threads: int | None = None,
    ) -> None:
        self.__dict__.update((name, value) for name, value in locals().items() if name != "self")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Args:
            X: a frame or an array with a row for each observation.
            y: the response, matched with `X` by position.
            sample_weight: a weight for each row.

        Returns:
            This estimator.

        Examples:
            >>> from glmform.sklearn import GLMRegressor
            >>> GLMRegressor("~ 1").fit([[0], [0]], [1, 5], sample_weight=[3, 1]).fit_.coef.round(3).tolist()
            [2.0]
        """
        if isinstance(resolve_family(self.family, self.link)[0], CategoricalFamily):
            raise GLMError(f"family={self.family!r} has a categorical response. Use GLMClassifier.")
        response = column_or_1d(validate_data(self, y=y, y_numeric=True), warn=True)
        return self._fit_response(X, response, sample_weight, self.family, self.weight_type)

    def predict(self, X: Any) -> Array:
        """Predict the mean response.

        Args:
            X: rows with the columns that `fit` had.

        Returns:
            A mean for each row.

        Examples:
            >>> from glmform.sklearn import GLMRegressor
            >>> GLMRegressor().fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(3).tolist()
            [7.0]
        """
        return self._predict_means(X)


class GLMClassifier(ClassifierMixin, _FormulaEstimator):
    """A scikit-learn classifier for binomial, multinomial and ordinal models.

    Args:
        formula: the right side of the formula. It names the columns of `X`, or x0, x1, ... for an array.
        family: by default binomial for two classes and multinomial for more. For "ordinal", `y` holds
            numbers or an ordered categorical. The other arguments are those of `GLMRegressor`.

    Attributes:
        fit_: the `Fit`.
        classes_: the sorted labels, in the order of the columns of `predict_proba`.

    Examples:
        >>> from glmform.sklearn import GLMClassifier
        >>> model = GLMClassifier().fit([[0], [1], [2], [3]], ["no", "yes", "no", "yes"])
        >>> model.predict([[-1], [4]]).tolist()
        ['no', 'yes']
    """

    def __init__(
        self,
        formula: str = "~ .",
        family: str | Family | None = None,
        link: str | Link | None = None,
        *,
        penalty: PenaltyName | ElasticNet | None = None,
        offset: str | None = None,
        correlation: WorkingCorrelation | None = None,
        design: SurveyDesign | None = None,
        method: str | None = None,
        quadrature_points: int = 1,
        contrasts: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
        weight_type: str = "frequencies",
        max_iter: int = 100,
        tol: float = 1e-6,
        threads: int | None = None,
    ) -> None:
        self.__dict__.update((name, value) for name, value in locals().items() if name != "self")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Args:
            X: a frame or an array with a row for each observation.
            y: the class labels, matched with `X` by position.
            sample_weight: a weight for each row.

        Returns:
            This estimator.

        Examples:
            >>> from glmform.sklearn import GLMClassifier
            >>> GLMClassifier("~ 1").fit([[0]] * 4, list("abca")).fit_.family.name
            'multinomial'
        """
        labels = column_or_1d(validate_data(self, y=y), warn=True)
        self._convert_features(X, reset=True)  # An invalid X is reported before the classes.
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        has_weight = np.ravel(np.asarray(1 if sample_weight is None else sample_weight)) != 0
        if len(np.unique(labels[has_weight] if has_weight.shape == labels.shape else labels)) == 1:
            raise DataError(
                "y has only one class in the rows of positive weight. A classifier needs two or more."
            )
        default = "binomial" if len(self.classes_) == 2 else "multinomial"
        family = resolve_family(self.family or default, self.link)[0]
        if not (family.has_trials or isinstance(family, CategoricalFamily)):
            raise GLMError(f"family={self.family!r} has a numeric response. Use GLMRegressor.")
        is_categorical = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
        if isinstance(family, Ordinal) and is_categorical:
            response = pd.Categorical(y).remove_unused_categories()
        else:
            response = pd.Categorical(labels, self.classes_)
        self._levels = [str(label) for label in self.classes_.tolist()]
        response = response.rename_categories(str)
        return self._fit_response(X, response, sample_weight, self.family or default, self.weight_type)

    def predict_proba(self, X: Any) -> Array:
        """Predict the probabilities of the classes.

        Args:
            X: rows with the columns that `fit` had.

        Returns:
            A row for each row of `X`, and a column for each of `classes_`.

        Examples:
            >>> from glmform.sklearn import GLMClassifier
            >>> GLMClassifier("~ 1").fit([[0]] * 4, list("abca")).predict_proba([[0]]).round(2).tolist()
            [[0.5, 0.25, 0.25]]
        """
        means = self._predict_means(X)
        if means.ndim == 1:
            return np.column_stack([1 - means, means])
        outcomes = self.fit_._estimate.distribution.outcomes
        return (
            pd.DataFrame(means, columns=outcomes)
            .reindex(columns=self._levels, fill_value=0.0)
            .to_numpy(copy=True)
        )

    def predict(self, X: Any) -> Array:
        """Predict the most probable class.

        Args:
            X: rows with the columns that `fit` had.

        Returns:
            One of `classes_` for each row.

        Examples:
            >>> from glmform.sklearn import GLMClassifier
            >>> GLMClassifier("~ 1").fit([[0]] * 4, list("abca")).predict([[0]]).tolist()
            ['a']
        """
        indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[indices]
