"""Writing the job to disk in a cut, and reading it back on any number of PEs."""
