"""Turning values into bytes and back."""
