"""The ids of datasets, jobs and replicas."""

import re
import secrets


def generate_id() -> str:
    return secrets.token_hex(12)


def is_id(text: str) -> bool:
    """Return whether `text` has the format of `generate_id`. Other text never reaches a query or a file name."""
    return re.fullmatch("[0-9a-f]{24}", text) is not None
