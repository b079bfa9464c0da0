"""Reads other tools' traces and logs, for `import` and for `diagnose`.

How it works. A trace does not have the bytes of a call, only what a library noted about it, and each
library notes that in its own way. Reading takes three steps:

1. A module for each kind of file (`otlp`, `langfuse`, `langsmith`) lists its spans. `conventions`
   knows which attribute holds what, and `scattered` joins messages that are spread over many.
2. `spans` makes a `Trace` of each tree of spans: its model calls, tool runs and searches, in order.
   The messages in a span keep their framework's shape, which `payloads` and `messages` recognise.
   A log of messages has no spans, and `logs` makes its `Trace` directly. `flattened` joins prompts
   that are one text, and `repeats` drops a call that a second library noted too.
3. `rebuild` writes each step as the request and response that would have said the same.

    span "chat gpt-4o"    gen_ai.input.messages     ModelCall    POST /v1/chat/completions
    span "get_order"      status 2, "not found"     ToolRun      POST function://get_order

What a trace does not say stays unknown at every step.
"""
