"""Checks the caller's own text before it is stored or looked up."""

from __future__ import annotations

from takeback_shared.errors import InvalidArgumentError
from takeback_shared.reasons import Reason

_MAX_LABEL = 200


def check_labels(**labels: str) -> None:
    for field, text in labels.items():
        if len(text) > _MAX_LABEL or not text.isprintable():
            raise InvalidArgumentError(
                Reason.INVALID_LABEL, f"`{field}` is not a valid label. Use up to {_MAX_LABEL} printable characters."
            )


def require_labels(**labels: str) -> None:
    check_labels(**labels)
    for field, text in labels.items():
        if not text:
            raise InvalidArgumentError(Reason.FIELD_MISSING, f"`{field}` is empty. Set it, and send the request again.")
