"""Retirement: which disabled jobs should be removed."""
