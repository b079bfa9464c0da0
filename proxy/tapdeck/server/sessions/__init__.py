"""Sessions give each test of a suite, in any language, its own tape, replay, faults and verdict.

How it works. A session is a `Scope`, as the proxy itself is, so its calls take the same pipeline
and its verdict comes from the same `find_problems`. Its id has a reserved prefix, and stands where
a tape's name would: in `/t/ID/...`, in `x-tapdeck-tape` and in a mark. So whatever can name a tape
can reach a session, and an id that is not open is refused and never taken for a new tape.

    POST /_tapdeck/api/sessions {"replay": "a.tape"}   options.py checks it, and reads the tape
    POST /t/tapdeck-session-5f0c/v1/responses          registry.py finds the session, which answers
    DELETE /_tapdeck/api/sessions/tapdeck-session-5f0c session.py stops its calls, and judges them

Files and the store are read and written on other threads (workers.py), so streams keep flowing.
"""
