"""The plan service's settings for calling models."""

from __future__ import annotations

from pydantic import Field

from takeback_shared.settings import ServiceSettings


class LlmSettings(ServiceSettings):
    llm_timeout_seconds: float = Field(600, gt=0, le=86400)
    """How long one try of a model call may take."""
    llm_retries: int = Field(5, ge=0, le=100)
    """How often a model call is tried again after a rate limit, a timeout or a failure of the provider."""
    llm_output_tokens: int = Field(16000, ge=16)
    """The most tokens in one answer of a model."""
    llm_max_turns: int = Field(200, ge=1)
    """After this many model calls a plan stops, until someone executes it again."""
