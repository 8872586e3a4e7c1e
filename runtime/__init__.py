"""What runs inside a PE."""
