"""Tables that print as R's do, and export to HTML, Markdown and LaTeX."""

from glmform.tables.table import Table

__all__ = ["Table"]
