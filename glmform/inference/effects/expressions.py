"""Arithmetic expressions in the coefficients, such as "exp(a) / exp(2 * b)", with their exact gradients.

The formula's parser reads the text, and only its arithmetic functions are applied. No code is run.
"""

import re
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from glmform.arrays import Array
from glmform.errors import FormulaError, GLMError, format_suggestion, format_truncated_list
from glmform.formula.evaluation.arithmetic import UNARY, apply_arithmetic
from glmform.formula.evaluation.partial_derivatives import compute_partial_derivative
from glmform.formula.evaluation.values import to_float64
from glmform.formula.syntax.nodes import Call, Name, Node, Number
from glmform.formula.syntax.parser import parse_expression
from glmform.inference.combinations import Linearization
from glmform.models import FittedModel

MAX_TEXT_LENGTH = 100_000

_OPERATIONS = {
    **{(name, 1): name for name in (*UNARY, "log")},
    **{(operator, 2): operator for operator in "+-*/^"},
    ("==", 2): "-",
    ("log", 2): "log_to_base",
    ("-", 1): "negative",
    ("+", 1): "positive",
    ("(", 1): "positive",
}
_DELIMITERS = frozenset(" \t\r\n=+-*/^),")
_TOKEN = re.compile(r"`[^`]+`|(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[\w.]+\(?|=+|.", re.DOTALL)

type Gradient = dict[int, float]


def linearize_expressions(model: FittedModel, texts: Sequence[str]) -> Linearization:
    """Return the value and the gradient of each expression at the model's estimate."""
    reader = _ExpressionReader(model)
    values, jacobian = np.empty(len(texts)), sparse.lil_array((len(texts), len(model.parameters.names)))
    for row, text in enumerate(texts):
        value, gradient = reader.evaluate_text(text)
        if not gradient:
            raise GLMError(f"The expression {text!r:.200} contains no coefficient.")
        if not np.isfinite(value[0]):
            raise GLMError(f"The expression {text!r:.200} is undefined or infinite at the estimates.")
        values[row] = value[0]
        for column, derivative in gradient.items():
            jacobian[row, column] = derivative
    return Linearization(values, jacobian.tocsr())


class _ExpressionReader:
    def __init__(self, model: FittedModel) -> None:
        self.parameters, self.has_estimate = model.parameters, model.has_estimate
        self.indices: dict[str, list[int]] = {}
        for index, name in enumerate(self.parameters.names):
            for spelling in {name, "".join(name.split())}:
                self.indices.setdefault(spelling, []).append(index)
        self.name_lengths = sorted({len(name) for name in self.indices}, reverse=True)

    def evaluate_text(self, text: str) -> tuple[Array, Gradient]:
        if len(text) > MAX_TEXT_LENGTH:
            raise GLMError(f"The expression is longer than the limit of {MAX_TEXT_LENGTH:,} characters.")
        try:
            node = parse_expression(self._substitute_indices(text))
        except FormulaError as error:
            reason = str(error).splitlines()[0] if text.strip() else "It is empty."
            raise GLMError(f"The expression {text!r:.200} cannot be parsed. {reason}") from None
        return self._evaluate_node(node)

    def _substitute_indices(self, text: str) -> str:
        """Replace each coefficient by its index in backticks. The longest matching name is taken."""
        tokens, position = [], 0
        while match := _TOKEN.match(text, position):
            token = self._match_name(text, position) or match[0]
            position += len(token)
            if token in self.indices or re.fullmatch(r"`.+`|[^\W\d][\w.]*", token):
                token = f"`{self._find_index(token)}`"
            tokens.append("==" if token == "=" else token)
        return "".join(tokens)

    def _match_name(self, text: str, start: int) -> str | None:
        for end in (start + length for length in self.name_lengths):
            if text[start:end] in self.indices and (text[end : end + 1] or " ") in _DELIMITERS:
                return text[start:end]
        return None

    def _find_index(self, token: str) -> int:
        name, names = token if token in self.indices else token.strip("`"), self.parameters.names
        if name not in self.indices:
            raise GLMError(
                f"The model has no coefficient {name!r:.200}.{format_suggestion(name, names[:1000])} "
                f"Its coefficients are {format_truncated_list(names, most=12) or 'none'}."
            )
        index, *others = self.indices[name]
        if others:
            raise GLMError(f"{name!r} names {len(others) + 1} coefficients. Rename a column or a level.")
        if not self.has_estimate[index]:
            raise GLMError(f"The coefficient {name} has no finite estimate: it is aliased or separated.")
        return index

    @np.errstate(all="ignore")
    def _evaluate_node(self, node: Node) -> tuple[Array, Gradient]:
        if isinstance(node, Number):
            return np.array([node.value]), {}
        if isinstance(node, Name) and node.name.isdigit():
            return self.parameters.values[[int(node.name)]], {int(node.name): 1.0}
        if not isinstance(node, Call):
            raise GLMError("An expression may hold only coefficients, numbers and arithmetic.")
        operation = _OPERATIONS.get((node.function.removeprefix("np."), len(node.arguments)))
        if operation is None or any(node.keywords):
            raise GLMError(
                f"An expression cannot use {node.function!r:.200} with these arguments. It may use "
                "+, -, *, /, ^ and functions of one argument such as exp, log, sqrt and plogis."
            )
        operands, gradients = zip(*map(self._evaluate_node, node.arguments), strict=True)
        value = to_float64(apply_arithmetic(*operands, operation=operation))
        total: Gradient = {}
        for position, gradient in enumerate(gradients):
            derivative = np.ravel(compute_partial_derivative(operation, operands, value, position))[0]
            for index, entry in gradient.items():
                total[index] = total.get(index, 0.0) + derivative * entry
        return value, total
