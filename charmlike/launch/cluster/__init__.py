"""A job that has a head, as it has several hosts, retries or MPI: choosing, starting and linking its hosts."""
