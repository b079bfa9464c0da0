"""Answers from a tape: an index of its requests, the source that serves them, and misses."""
