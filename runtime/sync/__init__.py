"""What a coroutine can wait for: futures and channels."""
