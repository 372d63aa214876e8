"""Toolchain images: which may be used, and how they are pinned, fetched, unpacked and cached."""
