"""`load`, which opens a saved model."""

import os
from collections.abc import Mapping
from io import Reader
from typing import Any

from glmform.errors import GLMError
from glmform.fit import Fit
lazy from glmform.serialization.files import read_file
lazy from glmform.serialization.model import deserialize_model


def load(
    path: str | os.PathLike[str] | Reader[str] | Reader[bytes], context: Mapping[str, Any] | None = None
) -> Fit:
    """Open a model that `fit.save` wrote, in this or any earlier release. Nothing in the file is run.

    Args:
        path: The file's path, or a file object open for reading text or bytes, which is left open.
        context: Your own functions, lists, family or link, by the names that the fit knew them by.

    Returns:
        A fit that predicts with intervals, prints its summary and gives Wald tests and intervals.
        A method that needs the fitted rows, such as `residuals` or `update`, raises a `GLMError`.

    Raises:
        GLMError: The file is missing, damaged, not a saved model or from a newer release, or `context`
            lacks something that the model uses.

    Examples:
        >>> from io import StringIO
        >>> from glmform import glm, load
        >>> file = StringIO()
        >>> glm("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 5, 8]}).save(file)
        >>> load(StringIO(file.getvalue())).predict({"x": [4]}).round(2).tolist()
        [10.0]
    """
    if context is not None and not isinstance(context, Mapping):
        raise GLMError(f"context must be a dict of names and their values, not {type(context).__name__}.")
    return Fit._from_saved(deserialize_model(read_file(path), context or {}))
