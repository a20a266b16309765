"""`cross_validate`, which scores a model on rows that it was not fitted to."""

from glmform.data.sources import with_execution_context
from glmform.errors import GLMError
from glmform.fit import Fit
from glmform.inference.validation.cross_validation import iter_fold_results
from glmform.report.validation import build_cross_validation_table
from glmform.tables import Table


@with_execution_context
def cross_validate(fit: Fit, folds: int | str = 10, seed: int = 0, *, groups: str | None = None) -> Table:
    """Refit the model without each fold of its rows, and evaluate it on that fold.

    Knots, factor levels, auxiliary parameters and a penalty's strength are learnt again on each training
    set. A held-out row with a level that its training set lacks is counted in `omitted`.

    Args:
        fit: a fit that has its rows, and so not a loaded one.
        folds: the number of folds, or a column whose every value is one fold.
        seed: of the random assignment, which is stratified by whether the response is zero, or by category.
        groups: a column whose values each stay within one fold. By default, the clusters of a working
            correlation, a survey design or a penalty.

    Returns:
        A row for each fold, with `fold`, the columns of `Fit.evaluate` and `omitted`.

    Examples:
        >>> from glmform import cross_validate, glm
        >>> fit = glm("y ~ 1", {"y": [1, 3, 2, 6], "year": [2020, 2020, 2021, 2021]})
        >>> cross_validate(fit, "year")["deviance"].round(3).tolist()
        [10.0, 16.0]
    """
    if not isinstance(fit, Fit):
        raise GLMError(f"cross_validate takes the result of glm(), not {type(fit).__name__}.")
    return build_cross_validation_table(
        list(iter_fold_results(fit._call, fit._estimate, folds, seed, groups))
    )
