"""The job queue: a bridge to the machine, policies outside it, and Slurm. docs/queue.md is the guide."""
