"""Criteria, checks, prompts, the reading of judges' replies, the reward and quotations. It calls no model."""

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    """The base of the data types."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)
