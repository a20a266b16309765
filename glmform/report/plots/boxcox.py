"""The profile likelihood of a Box-Cox power."""

import numpy as np
import pandas as pd
from scipy.special import chdtri
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from glmform.report.plots.canvas import BLUE, GUIDE_STYLE, RED, choose_decimal_count, label_axes, open_canvas


def draw_boxcox(
    profile: pd.DataFrame, power: float, interval: tuple[float, float], level: float, ax: Axes | None
) -> Figure:
    """Draw the log-likelihood of each power, with the estimate and its interval, and return the figure."""
    figure, (ax,), _ = open_canvas(ax, 1, (5.2, 3.6))
    powers, loglik = profile[np.isfinite(profile["loglik"])][["power", "loglik"]].to_numpy().T
    ax.plot(powers, loglik, color=BLUE, linewidth=1.8)
    decimals = choose_decimal_count(*interval)
    estimate, lower, upper = (f"{value:z.{decimals}f}".replace("inf", "∞") for value in (power, *interval))
    ax.axhline(loglik.max() - chdtri(1, 1 - level) / 2, **GUIDE_STYLE)
    ax.axvline(power, color=RED, linewidth=1)
    ax.axvspan(*np.clip(interval, powers[0], powers[-1]), color=RED, alpha=0.15, linewidth=0)
    ax.margins(x=0)
    ax.ticklabel_format(axis="y", useOffset=False)
    label_axes(
        ax, "Power", "Log-likelihood", f"Power {estimate} ({100 * level:g}% interval {lower} to {upper})"
    )
    return figure
