"""Turns a file's bytes into text in which every line ends with a line feed."""

from __future__ import annotations

import json
import re

from takeback_client.files.nodes import DocumentError

MAX_FILE_BYTES = 16 << 20
_BYTE_ORDER_MARK = "\ufeff"
_DOS_END_OF_FILE = "\x1a"
# CR CR LF is what a second conversion to Windows line ends leaves.
_OTHER_LINE_END = re.compile("\r\r\n|\r\n|\r")


def decode(data: bytes) -> str:
    if len(data) > MAX_FILE_BYTES:
        raise DocumentError(1, f"the file is larger than {MAX_FILE_BYTES >> 20} MiB. Move bulky content to a resource")
    try:
        # YAML and JSON allow the same encodings. PyYAML's own reader takes no UTF-32, and UTF-16 only with a mark.
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as failure:
        raise _not_text(failure) from None
    text = text.lstrip(_BYTE_ORDER_MARK).removesuffix(_DOS_END_OF_FILE)
    text = _OTHER_LINE_END.sub("\n", text)
    # Whether an editor ends the last line must not change a block of text that ends the file.
    return text.removesuffix("\n") + "\n"


def _not_text(failure: UnicodeDecodeError) -> DocumentError:
    text_before = failure.object[: failure.start].decode(failure.encoding, errors="replace")
    line = text_before.count("\n") + 1
    return DocumentError(line, f"it is not valid {failure.encoding.upper()} text. Save the file as UTF-8")
