"""`boxcox`, which finds the power of a response that best suits a linear model."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from glmform.data.sources import with_execution_context, wrap_public_methods
from glmform.errors import emit_warning
from glmform.inference.diagnostics.boxcox import PowerProfile, profile_power
from glmform.models import Settings
from glmform.models.call import Call
from glmform.models.dispatch import build_call_model
from glmform.tables import Table
lazy from glmform.report.plots.boxcox import draw_boxcox

COLUMNS = ("power", "lower", "upper")
NAMED_POWERS = {
    1.0: "none",
    0.5: "square root",
    0.0: "log",
    -0.5: "inverse square root",
    -1.0: "inverse",
    2.0: "square",
}


@wrap_public_methods
class BoxCox(Table):
    """The Box-Cox power of a response, as `boxcox` returns it. It prints and exports as any table does."""

    def __init__(self, formula: str, profile: PowerProfile, level: float) -> None:
        self._profile, self._level = profile, level
        lower, upper = profile.interval
        within = ", ".join(f"{k:g} ({name})" for k, name in NAMED_POWERS.items() if lower <= k <= upper)
        super().__init__(
            pd.DataFrame(np.array([[profile.power, lower, upper]]), columns=list(COLUMNS)),
            title="Box-Cox transformation",
            heading=[f"Model: {formula}"],
            notes=[
                f"The {100 * level:g}% interval is from the profile likelihood.",
                *([f"Familiar transformations within it: {within}."] if within else []),
            ],
            show_index=False,
        )

    @property
    def power(self) -> float:
        """The power that maximises the likelihood; 0 stands for the logarithm."""
        return self._profile.power

    @property
    def interval(self) -> tuple[float, float]:
        """The likelihood-ratio interval for the power. An end that the data does not bound is infinite."""
        return self._profile.interval

    @property
    def profile(self) -> pd.DataFrame:
        """The log-likelihood of the untransformed response, `loglik`, at each `power` of a grid."""
        return pd.DataFrame({"power": self._profile.powers, "loglik": self._profile.logliks})

    def plot(self, ax: Axes | None = None) -> Figure:
        """Draw the profile with the power and its interval.

        Args:
            ax: the axes to draw on; by default those of a new figure.

        Returns:
            The matplotlib figure.

        Examples:
            >>> from glmform import boxcox
            >>> data = {"y": [1.1, 3.9, 9.2, 15.8, 25.3, 35.7], "x": [1, 2, 3, 4, 5, 6]}
            >>> len(boxcox("y ~ x", data).plot().axes)
            1
        """
        return draw_boxcox(self.profile, self.power, self.interval, self._level, ax)


@with_execution_context
def boxcox(
    formula: str,
    data: Any,
    *,
    level: float = 0.95,
    weights: Any = None,
    frequencies: Any = None,
    subset: Any = None,
    na_action: Literal["omit", "raise"] = "omit",
    context: Mapping[str, Any] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> BoxCox:
    """Find the power for which (y^power - 1) / power best follows a Gaussian linear model.

    Args:
        formula: the model, with a positive response and no offset.
        data: the table, of any kind that `glm` takes.
        level: the coverage of the power's interval.
        weights: prior weights of the transformed response.
        frequencies: how many identical rows each row stands for.
        subset: which rows to use.
        na_action: "omit" leaves out rows with a missing value; "raise" makes them an error.
        context: further names for the formula.
        threads: how many threads to use.
        progress: whether to show a progress bar.

    Returns:
        A table with `.power`, `.interval`, `.profile` and `.plot()`.

    Examples:
        >>> from glmform import boxcox
        >>> data = {"y": [1.1, 3.9, 9.2, 15.8, 25.3, 35.7], "x": [1, 2, 3, 4, 5, 6]}
        >>> round(boxcox("y ~ x", data).power, 1)
        0.5
    """
    defaults = Settings()
    call = Call(
        formula=formula, data=data, family="gaussian", link=None, weights=weights, frequencies=frequencies,
        offset=None, subset=subset, na_action=na_action, contrasts=None, context=context, start=None,
        method="ml", max_iter=defaults.max_iter, tol=defaults.tol, threads=threads, progress=progress,
    )  # fmt: skip
    encoded = call.encode()
    for warning in encoded.warnings:
        emit_warning(warning)
    return BoxCox(encoded.encoding.text, profile_power(build_call_model(call, encoded), level), level)
