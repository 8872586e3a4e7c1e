"""Profiles: their format, reduction, storage and viewers."""
