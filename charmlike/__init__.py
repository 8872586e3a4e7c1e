"""A message-driven parallel runtime for Python in the style of Charm++."""
