"""The interactive explorer, which drills down from the whole mesh to a single run."""

from cronloop.notebook.explorer.app import explore

__all__ = ["explore"]
