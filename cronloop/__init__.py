"""Closed-loop control for cron schedulers. The entry point is `Audit.open(source)`."""

# Lazy, so that the command can set up Ctrl-C before the slow imports.
lazy from cronloop.audit import Audit
lazy from cronloop.loaders.assembly import LoadableMesh as Mesh
lazy from cronloop.model import InputError, Policy

__version__ = "0.5.0"
__all__ = ["Audit", "InputError", "Mesh", "Policy"]
