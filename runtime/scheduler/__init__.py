"""The loop of a PE: messages in, tasks out."""
