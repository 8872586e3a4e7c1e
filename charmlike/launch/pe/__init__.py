"""What runs in a PE's own process: its program, its output, and its joining and leaving the job."""
