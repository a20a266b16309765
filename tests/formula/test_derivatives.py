"""Derivatives of formula expressions, against adaptive finite differences and closed forms."""

import numpy as np
import pytest
from scipy import differentiate

from glmform import glm
from glmform.data.frames import as_frame
from glmform.formula.derivatives import differentiate_expression
from glmform.formula.evaluation.arithmetic import BINARY, UNARY
from glmform.formula.evaluation.expressions import Scope
from glmform.formula.evaluation.values import Matrix

X = np.linspace(0.11, 0.93, 14)
Z = np.cos(7 * X) + 2


def bind_variable(text, x=X, **context):
    data = {"x": x, "z": np.resize(Z, len(x)), "y": np.arange(len(x)) % 3}
    return glm(f"y ~ {text}", data, context=context)._estimate.encoding.parts[0].expression


def compute_derivative(expression, x):
    scope = Scope(as_frame({"x": x, "z": np.resize(Z, len(x))}), {})
    return differentiate_expression(expression, scope, "x")[1]


@pytest.mark.parametrize(
    "text",
    [
        *(f"{name}(x)" for name in [*UNARY, "log", "scale", "as.numeric"]),
        *(f"I((x + 1) {operator} (x * x + 0.3))" for operator in BINARY),
        "I(-x)",
        "I(+x * z)",
        "log(x, 3)",
        "log(z, x)",
        "round(x, 1)",
        "pmin(x, 0.5, z)",
        "pmax(x^2, 0.3, na.rm = TRUE)",
        "np.clip(x, 0.3, 0.6)",
        "ifelse(x > 0.5, log(x - 0.5), x^2)",
        "sqrt(pmax(x - 0.5, 0))",
        "cbind(x, z, x^3)",
        "scale(cbind(x^2, z))",
        "exp(poly(x, 2))",
        "poly(x, 5)",
        "poly(x, 3, raw = TRUE)",
        "poly(x, x * z, degree = 2)",
        "ns(log(x), 4)",
        "ns(x, knots = 0.5, Boundary.knots = c(0.3, 0.7))",
        "bs(x, 5)",
        "bs(x, knots = 0.5, degree = 1)",
    ],
)
def test_every_kernel_has_an_exact_derivative(text):
    expression = bind_variable(text)
    actual = compute_derivative(expression, X)

    def evaluate_column(x, z, column):
        frame = as_frame({"x": x.ravel(), "z": np.broadcast_to(z, x.shape).ravel()})
        value = expression.evaluate(Scope(frame, {}))
        return (value.columns[column] if isinstance(value, Matrix) else value).reshape(x.shape)

    for column, row in enumerate(actual):
        expected = differentiate.derivative(
            lambda x, z, column=column: evaluate_column(x, z, column), X, args=(Z,), initial_step=1e-4
        )
        np.testing.assert_allclose(row, expected.df, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("text", ["pmax(x - 2, 0)", "I((abs(x - 2) + x) / 2)"])
def test_a_kink_takes_the_mean_of_the_one_sided_derivatives(text):
    x = np.arange(5.0)
    assert compute_derivative(bind_variable(text, x), x).tolist() == [[0, 0, 0.5, 1, 1]]


@pytest.mark.parametrize(
    ("function", "derivative"),
    [
        (np.log1p, lambda x: 1 / (1 + x)),
        (lambda x: np.log(1 + x), lambda x: 1 / (1 + x)),
        (lambda x: np.sqrt(x + 1e-3), lambda x: 0.5 / np.sqrt(x + 1e-3)),
    ],
)
def test_a_user_function_is_differentiated_over_many_orders_of_magnitude(function, derivative):
    x = np.r_[0, np.logspace(-12, 12, 49)]
    actual = compute_derivative(bind_variable("f(x)", x, f=function), x)
    np.testing.assert_allclose(actual[0], derivative(x), rtol=1e-6)


def test_a_jump_of_a_user_function_adds_nothing_to_its_derivative():
    x = np.arange(12) / 2
    actual = compute_derivative(bind_variable("f(x)", x, f=lambda x: 3 * x + np.floor(x)), x)
    np.testing.assert_allclose(actual[0], 3, rtol=1e-6)
