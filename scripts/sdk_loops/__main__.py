"""Usage: python -m sdk_loops API whole|streamed

The question has a new id on every run, which a replay must put into the recorded answers.
"""

import sys
import uuid

from sdk_loops import ask

order = str(uuid.uuid4())
print(ask(sys.argv[1], sys.argv[2] == "streamed", order).replace(order, "ORDER"))
