"""Find the smooths of a formula. A `by` variable and the arguments of a random effect are variables too."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from glmform.errors import FormulaError
from glmform.formula.algebra.terms import Formula
from glmform.formula.functions.arguments import REST, match_arguments
from glmform.formula.syntax.deparse import deparse_node
from glmform.formula.syntax.nodes import Call, Logical, Name, Node, Text
from glmform.formula.syntax.tokens import build_formula_error

SMOOTH_FUNCTIONS = ("s", "te", "ti")
SMOOTH_SETTINGS = ("k", "bs", "knots")


@dataclass(frozen=True)
class SmoothTerm:
    """A smooth, whose columns are its basis times the columns of `effects` and of `by`.

    Attributes:
        variable: the index of the variable that holds the basis.
        label: mgcv's label without `by`, such as "te(x,z)".
        effects: the indices of the arguments if `bs = "re"`, whose basis is a column of ones.
        by: the index of the `by` variable.
        omits_first_level: whether `by` is an ordered factor, whose first level gets no smooth.
    """

    variable: int
    label: str
    effects: tuple[int, ...] = ()
    by: int | None = None
    omits_first_level: bool = False

    @property
    def multipliers(self) -> tuple[int, ...]:
        return self.effects if self.by is None else (*self.effects, self.by)


def is_smooth(node: Node) -> bool:
    """Return whether `node` is a call of `s`, `te` or `ti`."""
    return isinstance(node, Call) and node.function.removeprefix("mgcv::") in SMOOTH_FUNCTIONS


def index_smooths(
    formula: Formula, add_variables: Callable[[Iterable[Node]], tuple[int, ...]]
) -> tuple[SmoothTerm, ...]:
    """Return the smooths that are terms of `formula`. `add_variables` gives further variables indices."""
    smooths = []
    for index, *others in formula.terms:
        if others or not isinstance(node := formula.variables[index], Call) or not is_smooth(node):
            continue
        try:
            matches = match_arguments(node, (REST, *SMOOTH_SETTINGS, "by"))
        except FormulaError as error:
            raise build_formula_error(formula.text, node.position, str(error)) from None
        covariates = [argument for parameter, _, argument in matches if parameter == REST]
        settings = {parameter: argument for parameter, _, argument in matches}
        label = f"{node.function.removeprefix('mgcv::')}({','.join(map(deparse_node, covariates))})"
        effects = covariates if settings.get("bs") == Text("re") else []
        if len(effects) == 1:
            effects = [Call("factor", (effects[0],), ("",), node.position)]
        by = settings.get("by", Logical(None))
        by_index = None if by in (Logical(None), Name("NULL")) else add_variables([by])[0]
        smooths.append(SmoothTerm(index, label, add_variables(effects), by_index))
    return tuple(smooths)
