"""The dot plot of marginal means and average predictions."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from glmform import GLMError, glm

DATA = {"y": [1, 3, 5, 7, 2, 9], "g": ["$a$", "$a$", "b", "b", "$a$", "b"], "x": [1, 2, 3, 1, 2, 5]}


@pytest.mark.parametrize(("terms", "labels"), [("g", ["$a$", "b"]), (None, [""])])
def test_plot_shows_the_estimates_and_intervals_of_the_table(terms, labels):
    table, ax = glm("y ~ g + x", DATA, "poisson").average_predictions(terms), Figure().add_subplot()
    table.plot(ax)
    np.testing.assert_allclose(ax.lines[0].get_xdata(), table["estimate"])
    limits = np.array(ax.collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(limits, table.to_frame()[["lower", "upper"]])
    assert [text.get_text() for text in ax.get_yticklabels()] == labels


def test_too_many_means_are_rejected():
    with pytest.raises(GLMError, match="201 lines"):
        glm("y ~ x", DATA).emmeans("x", at={"x": range(201)}).plot()
