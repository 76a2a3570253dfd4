"""Base classes of everything that the engine reads from, or writes to, JSON."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

Label = bool | int | float | str
JobName = Annotated[str, Field(max_length=500)]
JobTags = Annotated[list[Annotated[str, Field(min_length=1, max_length=100)]], Field(max_length=50)]


class Request(BaseModel):
    """Base class of inputs. Unknown fields and non-finite numbers are rejected."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class Response(BaseModel):
    """Base class of outputs. NaN and infinities are serialized as null."""

    model_config = ConfigDict(ser_json_inf_nan="null", use_attribute_docstrings=True)


def optional() -> Any:
    """Return a field that defaults to None and is omitted from the JSON when it is None."""
    return Field(default=None, exclude_if=lambda value: value is None)


class Finding(Response):
    """Something about the data or the result that the reader should know."""

    code: str = Field(examples=["rows_without_target"])
    message: str
    """A plain sentence that says what was seen and what to do."""
    undermines_answer: bool = Field(default=False, exclude_if=lambda value: not value)
    """Set where the result should not be trusted until this is settled, as with a leak. The job's
    `verdict` is then at best `inconclusive`."""
    accepted: bool = Field(default=False, exclude_if=lambda value: not value)
    """Set in place of `undermines_answer` where the spec's `accept_findings` names the code."""
