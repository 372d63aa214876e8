"""Lets commands rename the folders of a plain user's overlay, which the kernel refuses with EXDEV.

A seccomp filter holds each rename until a supervisor has looked at it. The supervisor copies such a folder up, so that
nothing of it lies in the overlay's base, and lets the call go on. Hard links are held too; see `links.py`.

All but `supervisors.py` runs in the supervisor's own process, and uses only the standard library.
"""
