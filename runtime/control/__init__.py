"""Protocols over the whole job: quiescence, deadlock, and the cut."""
