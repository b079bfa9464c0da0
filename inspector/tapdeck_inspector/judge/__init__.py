"""Asks a model whether a run failed, for the failures that leave no mark on the wire.

How it works. The judge is not trusted, and neither is the run that it reads.

1. `passages.py` numbers the run's messages and takes the credentials out.
2. `prompts.py` writes them into a prompt, with the rules' findings. If that is too long for the
   judge's window, it shortens the tool results, and then splits the run into several prompts.
3. `asking.py` sends each prompt to an endpoint or a command, and records the call.
4. `answers.py` finds the one JSON object in the answer. Anything else is an error.
5. `findings.py` looks for the answer's quote in the passages, and makes a finding of it.
6. `keeping.py` notes the verdict on the tape that holds the judge's calls.

`judging.py` takes a run through these steps. Say the judge answers:

    {"failed": 0.9, "message": 12, "quote": "I have cancelled both orders", "summary": "..."}

If those words are in message 14, the finding points at message 14, and the run is `failed`. If they
are nowhere in the run, the finding is a hint, and the status stays as the rules left it.
"""
