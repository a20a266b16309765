"""Random formulas, expressions and updates, and their comparison with R. Running it needs Rscript.

python tests/random_formulas.py 2000      compare that many of each with R
python tests/random_formulas.py --write   renew the sample in reference/formulas.json
"""

import argparse
import json
import random
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from glmform import FormulaError, GLMError, glm
from glmform.formula.algebra.terms import parse_formula
from glmform.formula.algebra.update import update_formula
from glmform.formula.syntax.deparse import deparse_node
from glmform.formula.syntax.nodes import Call
from glmform.formula.syntax.parser import parse_expression

REFERENCE = Path(__file__).parent / "reference"
ROW_COUNT = 60
NAMES = ["x", "z", "w", "k", "a", "b", "g", "flag", "`my var`", "Sepal.Length", "gap"]
CALLS = [
    *["log(w)", "log(w,2)", "log10(w)", "log1p(k)", "log2(w)", "sqrt(w)", "exp(x/2)", "abs(z)", "sin(x)"],
    *["cos(z)", "floor(w)", "round(x,1)", "pmin(x,z)", "pmax(x,0)", "I(x^2)", "I(k**2)", "I(-x^2+1/w)"],
    *["I(w^-1)", "I(k%%2)", "I(k%/%2)", "I(x-mean(x))", "I(z/sd(z))", "I(x>median(x))", "(z>0)", "(!flag)"],
    *["I(x>0&z<0.5|flag)", "I(a=='p')", "I(g%in%c('a','B'))", "I(k%in%1:2)", "ifelse(flag,x,0)"],
    *["ifelse(x>0,'hi','lo')", "is.na(gap)", "as.numeric(flag)", "I((x-min(x))/max(w))", "log(`my var`)"],
    *["factor(k)", "as.factor(k)", "factor(b,levels=c('v','u'))", "factor(flag)", "ordered(k)", "ordered(a)"],
    *["relevel(factor(a),ref='q')", "relevel(factor(g),'c')", "interaction(a,b)", "cut(x,3)", "scale(x)"],
    *["cut(z,c(-Inf,0,0.5,Inf))", "cut(w,c(0,2,1e5),right=FALSE)", "scale(w,scale=FALSE)", "scale(gap)"],
    *["cut(x,quantile(x,c(0,.5,1)),include.lowest=TRUE)", "poly(x,2)", "poly(z,1)", "poly(w,degree=3)"],
    *["poly(x,2,raw=TRUE)", "ns(x,2)", "ns(w,df=3)", "splines::ns(z,knots=c(-.5,.5))", "ns(gap,2)"],
    *["bs(x)", "bs(z,df=4)", "bs(w,degree=1,knots=2)", "cbind(x,z)", "factor(k,labels=c('n','o','t','h'))"],
]
RESPONSES = ["y"] * 5 + ["log(y)", "y/w", "y - x", "sqrt(y + 1)"]
OFFSETS = ["offset(log(w))", "offset(z)"]
OPERATORS = ["+", "-", "*", "/", "^", "**", ":", "%in%", "%%", "%/%", "<", ">=", "==", "!=", "&", "|"]
# R silently drops terms in formulas such as (a - a)*b, where glmform raises this error.
INTENTIONAL_ERROR = "needs a variable on each side"


def simulate_columns():
    """The data as plain lists, with a `probe` vector whose inner product summarizes a model matrix column."""
    rng = np.random.default_rng(1)
    numbers = {name: rng.normal(size=ROW_COUNT) for name in ["x", "z", "Sepal.Length", "gap", "probe"]}
    numbers |= {name: rng.uniform(0.5, 4, ROW_COUNT) for name in ["y", "w", "my var"]}
    columns = {name: values.round(3).tolist() for name, values in numbers.items()}
    columns["gap"][3] = columns["gap"][17] = None
    levels = {"k": [0, 1, 2, 3], "a": ["q", "p", "r"], "b": ["v", "u"], "g": ["c", "B", "a"]}
    for name, values in (levels | {"flag": [True, False]}).items():
        columns[name] = rng.choice(values, ROW_COUNT).tolist()
    return columns


def generate_terms(rng, variables, leaf_count):
    """Variables joined by the term operators, often with no parentheses, so that precedence decides."""
    if leaf_count == 1:
        return rng.choice(variables)
    split = rng.randint(1, leaf_count - 1)
    symbol = rng.choices([" + ", ":", "*", "/", " %in% ", " - "], [7, 4, 4, 2, 1.5, 1.5])[0]
    text = generate_terms(rng, variables, split) + symbol + generate_terms(rng, variables, leaf_count - split)
    return rng.choices([text, f"({text})", f"(({text})^{rng.randint(2, 3)})"], [6, 3, 1])[0]


def generate_formula(rng):
    variables = [rng.choice(rng.choice([NAMES, CALLS])) for _ in range(rng.randint(2, 5))]
    parts = [generate_terms(rng, variables, rng.randint(1, 7))]
    for probability, extras in [(0.35, ["0", "-1", "1", "-0", "(0 + x)"]), (0.15, OFFSETS), (0.04, ["."])]:
        if rng.random() < probability:
            parts.insert(rng.randint(0, len(parts)), rng.choice(extras))
    return f"{rng.choice(RESPONSES)} ~ " + " + ".join(parts).replace("+ -", "- ")


def generate_expression(rng, leaf_count):
    sign = rng.choices(["", "-", "+", "!", "- -"], [12, 3, 1, 1, 0.5])[0]
    if leaf_count == 1:
        number = f"{rng.random() * 10 ** rng.randint(-7, 17):.{rng.choice([0, 1, 2, 5, 13])}e}"
        return sign + rng.choice(
            [*NAMES[-4:], number, number, "2L", ".5", "1e5L", "TRUE", "NA", "'a\\\\\"b'"]
        )
    split = rng.randint(1, leaf_count - 1)
    left, right = generate_expression(rng, split), generate_expression(rng, leaf_count - split)
    text = f"{left} {rng.choice(OPERATORS)} {right}"
    return sign + rng.choices([text, f"({text})", f"f({left},n={right})"], [6, 2, 1])[0]


def generate_update(rng):
    variables = ["x", "z", "a", "b", "log(w)", "`my var`"]
    old = f"{rng.choice(RESPONSES)} ~ k + {generate_terms(rng, variables, rng.randint(1, 4))}"
    old += rng.choice(["", "", " - 1", " + offset(z)"])
    terms = generate_terms(rng, variables, rng.randint(1, 2))
    right = rng.choice([f". + {terms}", f". - {terms}", f"{terms} + .", terms, ".*g", ". - 1", ". + 1"])
    return old, f"{rng.choice(['.', '.', '', 'log(.)', './2', '1 - .', '.^2', 'w'])} ~ {right}"


def run_r_reference(count, seed):
    """Return R's results for `count` random cases of each kind."""
    rng = random.Random(seed)
    old, new = zip(*[generate_update(rng) for _ in range(count)], strict=True)
    cases = {
        "data": simulate_columns(),
        "formulas": [generate_formula(rng) for _ in range(count)],
        "expressions": [generate_expression(rng, rng.randint(1, 6)) for _ in range(count)],
        "old": old,
        "new": new,
    }
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "cases.json"), Path(directory, "results.json")
        input_path.write_text(json.dumps(cases))
        subprocess.run(["Rscript", REFERENCE / "formulas.R", input_path, output_path], check=True)
        return {"data": cases["data"], **json.loads(output_path.read_text())}


def check_terms(case, data):
    formula = parse_formula(case["formula"], tuple(data.columns.drop("probe")))
    assert (list(formula.labels), formula.intercept) == (case["labels"], case["intercept"]), formula.labels


def check_matrix(case, data):
    matrix = glm(case["formula"], data.drop(columns="probe")).model_matrix()
    assert matrix.columns.tolist() == case["columns"], matrix.columns.tolist()
    products = data.probe[matrix.index].to_numpy() @ matrix.to_numpy()
    np.testing.assert_allclose(products, case["products"], rtol=1e-9, atol=1e-9)


def format_tree_shape(node):
    return (
        f"[{' '.join([node.function, *map(format_tree_shape, node.arguments)])}]"
        if isinstance(node, Call)
        else "_"
    )


def check_expression(case):
    try:
        node = parse_expression(f"I({case['text']})")
    except FormulaError:
        assert "shape" not in case, "R reads this"
    else:
        assert (format_tree_shape(node), deparse_node(node)) == (case.get("shape"), case.get("label")), (
            deparse_node(node)
        )
        assert parse_expression(deparse_node(node, exact=True)) == node


def check_update(case):
    result = update_formula(parse_formula(case["old"]), case["new"])
    assert result.split() == case["result"].split(), result


def classify_case(check, case, *data):
    try:
        check(case, *data)
    except (AssertionError, GLMError) as error:
        if INTENTIONAL_ERROR in str(error):
            return "rejected"
        print(check.__name__, str(case)[:400], "\n   ", str(error)[:400])
        return "different"
    return "same"


def count_differences(reference):
    data = pd.DataFrame(reference["data"])
    counts = {
        "expressions": Counter(classify_case(check_expression, case) for case in reference["expressions"]),
        "updates": Counter(classify_case(check_update, case) for case in reference["updates"]),
        "terms": Counter(classify_case(check_terms, case, data) for case in reference["formulas"]),
        "matrices": Counter(classify_case(check_matrix, case, data) for case in reference["formulas"]),
    }
    for kind, count in counts.items():
        print(kind, dict(count))
    return sum(count["different"] for count in counts.values())


def write_sample(reference):
    """Keep the cases with few columns, so that the file stays small."""
    data = pd.DataFrame(reference["data"])
    small = [case for case in reference["formulas"] if len(case["columns"]) <= 20]
    reference["formulas"] = [case for case in small if classify_case(check_terms, case, data) != "rejected"]
    reference["updates"] = [
        case for case in reference["updates"] if classify_case(check_update, case) != "rejected"
    ]
    (REFERENCE / "formulas.json").write_text(json.dumps(reference).replace("}, {", "},\n{") + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("count", type=int, nargs="?", default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    if options.write:
        write_sample(run_r_reference(options.count, options.seed))
    else:
        raise SystemExit(count_differences(run_r_reference(options.count, options.seed)) > 0)
