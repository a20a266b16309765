"""A fitted model as one SQL expression. Importing this package needs sqlglot."""

from importlib.util import find_spec

if find_spec("sqlglot") is None:
    raise ImportError(
        "to_sql() needs sqlglot: pip install sqlglot, or in glmform's source directory, pip install '.[sql]'."
    )
