from tapdeck.wire.texts import FRAGMENT  # TEMP-ALIAS redaction.edits.FRAGMENT -> texts.FRAGMENT

__all__ = ["FRAGMENT"]
