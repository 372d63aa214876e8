"""Follows what a program switches on in a terminal, so that it can be switched off if the program is cut short."""

from __future__ import annotations

import re

_SWITCH = re.compile(rb"\x1b\[\?([0-9;]{1,40})([hl])")
_LONGEST_SWITCH = 44
# Ways of reporting keys that a shell does not understand: kitty's, and xterm's.
_KITTY_KEYS = re.compile(rb"\x1b\[([<>])[0-9]{0,4}u")
_XTERM_KEYS = re.compile(rb"\x1b\[>4(?:;([0-9]?))?m")
_ALL_KITTY_KEYS_OFF = b"\x1b[<99u"
_XTERM_KEYS_OFF = b"\x1b[>4m"
_ON = b"h"
_OFF = b"l"
# Application keys, the alternate screen, reports of the mouse, focus and theme, bracketed paste, holding back what is
# drawn, and then line wrapping and the cursor.
_USUAL = {
    **dict.fromkeys(b"1 47 1047 1049 1000 1002 1003 1004 1005 1006 1015 2031 2004 2026".split(), _OFF),
    b"7": _ON,
    b"25": _ON,
}
_PLAIN_KEYPAD_AND_COLOURS = b"\x1b>\x1b[0m"


class TerminalModes:
    def __init__(self) -> None:
        self._modes = dict(_USUAL)
        self._has_kitty_keys = False
        self._has_xterm_keys = False
        self._end_of_last_piece = b""

    def follow(self, piece: bytes) -> None:
        text = self._end_of_last_piece + piece
        for numbers, setting in _SWITCH.findall(text):
            self._modes.update((number, setting) for number in numbers.split(b";") if number in _USUAL)
        for direction in _KITTY_KEYS.findall(text):
            self._has_kitty_keys = direction == b">"
        for level in _XTERM_KEYS.findall(text):
            self._has_xterm_keys = level not in (b"", b"0")
        self._end_of_last_piece = text[-_LONGEST_SWITCH:]

    @property
    def is_drawing(self) -> bool:
        """Whether the program has taken the screen or a line of it, so that text from elsewhere would spoil that."""
        return self._modes != _USUAL

    def reset_sequence(self) -> bytes:
        """Empty if the program has tidied up."""
        switches = [b"\x1b[?" + number + usual for number, usual in _USUAL.items() if self._modes[number] != usual]
        if self._has_kitty_keys:  # Each of the two screens has its own.
            switches = [_ALL_KITTY_KEYS_OFF, *switches, _ALL_KITTY_KEYS_OFF]
        if self._has_xterm_keys:
            switches.append(_XTERM_KEYS_OFF)
        return b"".join(switches) + _PLAIN_KEYPAD_AND_COLOURS if switches else b""
