"""A Python prompt on PE 0 of a running job."""
