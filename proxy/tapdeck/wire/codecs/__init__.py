"""Bytes in and out: content encodings, the framing of streams, and the forms of stored values."""
