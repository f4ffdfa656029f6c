"""Scheduler loaders: the only code that knows a scheduler's files, dialect and commands."""
