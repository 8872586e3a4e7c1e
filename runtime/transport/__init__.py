"""Moving bytes between PEs."""
