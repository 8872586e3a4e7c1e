"""The agent, which each host has one of: it admits the PEs, forwards their output, and sees them to their end."""
