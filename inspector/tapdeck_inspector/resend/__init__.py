"""`tapdeck resend`: changes a recorded request, picks its key and sends it again."""
