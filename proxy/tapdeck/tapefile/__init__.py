"""Tape files: a whole tape as lines of text that read well in a diff. See docs/tape-files.md."""

from tapdeck.tapefile.reading import TapeFile
from tapdeck.tapefile.writing import write_tape

__all__ = ["TapeFile", "write_tape"]
