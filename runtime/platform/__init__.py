"""What depends on the processor or on Linux."""
