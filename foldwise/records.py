"""The base of the response models in `foldwise.documents`."""

import math
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict

from foldwise.errors import wrap_errors

Number = Annotated[float, BeforeValidator(lambda value: math.nan if value is None else value)]
"""JSON has no NaN, so the server writes one as null."""


class Record(BaseModel):
    """Fields that a newer server adds are kept, and can be read like the others."""

    model_config = ConfigDict(extra="allow", defer_build=True)

    @classmethod
    def from_response(cls, document: dict[str, Any]) -> Self:
        """Return `document` validated as this class. Raises FoldwiseError if it does not match."""
        with wrap_errors("The server's response does not match this client's version"):
            return cls.model_validate(document)
