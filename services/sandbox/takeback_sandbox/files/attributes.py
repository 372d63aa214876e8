"""Extended attributes, ACLs among them. No checkpoint holds them, so a write carries them over from the real file."""

from __future__ import annotations

import errno
import os
import stat
import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from takeback_sandbox.errors import reading
from takeback_sandbox.files.folder import Folder, is_absent

ACCESS_ACL = b"system.posix_acl_access"
DEFAULT_ACL = b"system.posix_acl_default"
# These vouch for a file's content, and the kernel too drops or renews them when that is written.
_OF_THE_CONTENT = (b"security.capability", b"security.ima", b"security.evm")

# Under SELinux every file has one, and the policy gives it to a new file too.
_SELINUX_LABEL = "security.selinux"

_ACL_HEADER_BYTES = 4
_ACL_RULE = struct.Struct("<HHI")
ACL_OWNER = 0x01
ACL_GROUP = 0x04
ACL_MASK = 0x10
ACL_OTHERS = 0x20

Attributes = Mapping[bytes, bytes]


class AclRule(NamedTuple):
    tag: int
    rights: int
    user_or_group: int


def read_attributes(folder: Folder, path: bytes) -> Attributes:
    """Empty for a path that is not there, and on a file system that has none."""
    try:
        parent, name = folder.at(path)
        target = b"/proc/self/fd/%d/%b" % (parent, name)
        keys = map(os.fsencode, os.listxattr(target, follow_symlinks=False))
        return {key: os.getxattr(target, key, follow_symlinks=False) for key in keys if key not in _OF_THE_CONTENT}
    except OSError as failure:
        if is_absent(failure) or failure.errno == errno.EOPNOTSUPP:
            return {}
        raise


def users_attributes(folder: Folder, top: bytes, path: bytes) -> dict[bytes, bytes]:
    """Those that someone has set. `top` is where `folder` is."""
    # Few files have any, so a quick look by name comes first. If that fails, the careful one tells why.
    with suppress(OSError):
        if os.listxattr(top + b"/" + path, follow_symlinks=False) in ([], [_SELINUX_LABEL]):
            return {}
    with reading(path):
        return {key: value for key, value in read_attributes(folder, path).items() if key != _SELINUX_LABEL.encode()}


def acl_rules(acl: bytes) -> list[AclRule]:
    return [AclRule(*fields) for fields in _ACL_RULE.iter_unpack(acl[_ACL_HEADER_BYTES:])]


def apart_from_mode(attributes: Attributes) -> Attributes:
    """For comparing. `chmod` rewrites three of an ACL's rules, and a checkpoint holds that change."""
    if ACCESS_ACL not in attributes:
        return attributes
    rules = [rule for rule in acl_rules(attributes[ACCESS_ACL]) if rule.tag not in (ACL_OWNER, ACL_MASK, ACL_OTHERS)]
    return {**attributes, ACCESS_ACL: b"".join(_ACL_RULE.pack(*rule) for rule in rules)}


def write_attributes(parent: int, name: bytes, attributes: Attributes) -> None:
    """Gives a file or folder that was just made these attributes, and no ACL but theirs. Its mode stays."""
    descriptor = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
    try:
        target = f"/proc/self/fd/{descriptor}"
        mode = stat.S_IMODE(os.fstat(descriptor).st_mode)
        os.chmod(target, mode | stat.S_IWUSR)  # Setting a `user.` attribute takes the right to write.
        for acl in (ACCESS_ACL, DEFAULT_ACL):
            if acl not in attributes:
                remove_attribute(target, acl)
        # An ACL also sets the mode, so it comes last.
        for key in sorted(attributes, key=lambda key: key == ACCESS_ACL):
            os.setxattr(target, key, attributes[key])
        os.chmod(target, mode)
    finally:
        os.close(descriptor)


def remove_attribute(target: str | os.PathLike[str], key: bytes) -> None:
    try:
        os.removexattr(target, key)
    except OSError as failure:
        if failure.errno not in (errno.ENODATA, errno.EOPNOTSUPP):
            raise
