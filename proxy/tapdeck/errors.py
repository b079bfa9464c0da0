"""The errors that tapdeck raises on purpose. Each message names a cause and a next step."""


class TapdeckError(Exception):
    """Something that the user can put right. The CLI prints the message alone and exits with 1."""


class SettingError(TapdeckError, ValueError):
    """A flag, rule or argument that makes no sense. The CLI exits with 2."""


class UnknownArgument(SettingError, TypeError):
    """A keyword argument that is not an option. It is a TypeError too, as in any Python call."""


class TooLarge(TapdeckError):
    """Input past a stated limit."""
