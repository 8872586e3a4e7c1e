"""Chares, their collections, and the calls between them."""
