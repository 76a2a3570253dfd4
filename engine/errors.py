"""The exception for invalid input."""


class InputError(ValueError):
    """An invalid request. The message names the field, column or row, and how to correct it."""
