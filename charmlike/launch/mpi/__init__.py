"""A job whose PEs mpiexec or srun started."""
