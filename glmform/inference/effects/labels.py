"""The label columns that identify the rows of a result."""

from collections.abc import Hashable, Sequence

type Labels = dict[str, list[Hashable]]


def cross_labels(fast: Labels, slow: Labels) -> Labels:
    """Return every row of `fast` within every row of `slow`. Labels without columns count as one row."""
    fast_count, slow_count = (max(map(len, labels.values()), default=1) for labels in (fast, slow))
    repeated = {name: [value for value in values for _ in range(fast_count)] for name, values in slow.items()}
    return {name: values * slow_count for name, values in fast.items()} | repeated


def add_outcome_labels(labels: Labels, outcomes: Sequence[str] | None) -> Labels:
    """Repeat the rows for each of a categorical response's `outcomes`, in a column of that name."""
    if outcomes is None:
        return labels
    renamed = {f"{name}_" if name == "outcome" else name: values for name, values in labels.items()}
    return cross_labels(renamed, {"outcome": list(outcomes)})
