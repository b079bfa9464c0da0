"""Compares two runs, for `tapdeck diff` and to tell whether a tape file needs writing again.

How it works. The later run's requests are put to the earlier run's recordings by replay's own
matcher, so dates, directories and fresh ids are bound just as a replay would bind them. The answers
of each pair are then compared by their meaning, with today's values put into the earlier one.

    earlier   "Open a ticket"  ->  open()      "tkt_3f9a01c2b7de"  ->  "Opened tkt_3f9a01c2b7de"
    later     "Open a ticket"  ->  open()      "tkt_77b0e5d41a9c"  ->  "Opened tkt_77b0e5d41a9c"

These runs are the same. With "Closed tkt_77b0e5d41a9c", the second pair would differ in its answer.
"""

from tapdeck.comparison.runs import Comparison, Pair, Reason

__all__ = ["Comparison", "Pair", "Reason"]
