"""Persistent state. Every file has a format version, and every write is atomic."""
