"""Extended attributes, ACLs among them. No checkpoint holds them, so a write carries them over from the real file."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Mapping

from takeback_sandbox.files.folder import Folder, is_absent

ACCESS_ACL = b"system.posix_acl_access"
DEFAULT_ACL = b"system.posix_acl_default"
# These vouch for a file's content, and the kernel too drops or renews them when that is written.
_OF_THE_CONTENT = (b"security.capability", b"security.ima", b"security.evm")

Attributes = Mapping[bytes, bytes]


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
