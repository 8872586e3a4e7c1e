"""Moving chares between PEs, at their own wish or to even out the load."""
