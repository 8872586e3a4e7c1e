"""Combining one value from every member of a collection or section."""
