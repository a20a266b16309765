"""Partitioned sources of rows. A pass over a source is a map-reduce."""

from glmform.data.sources.base import Source
from glmform.data.sources.context import with_execution_context, wrap_public_methods
from glmform.data.sources.memory import MemorySource

__all__ = ["MemorySource", "Source", "with_execution_context", "wrap_public_methods"]
