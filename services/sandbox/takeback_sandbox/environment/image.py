"""Fits a cached image to one workspace, with the few files that differ from the image's own."""

from __future__ import annotations

from pathlib import Path

from takeback_sandbox.entries import Owner
from takeback_sandbox.environment.account import PASSWD, account_for
from takeback_sandbox.environment.paths import text_of
from takeback_sandbox.files.mount import ImageRoot, ReadOnlyMount
from takeback_sandbox.git.filter_kit import SYSTEM_CONFIG, without_filter_processes
from takeback_sandbox.host.git_command import GitError
from takeback_sandbox.images.cache import CachedImage
from takeback_sandbox.process.image_view import FILES_OF_THE_MACHINE, path_in_image
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason

_GIT_CONFIGS = (SYSTEM_CONFIG, Path("/usr/local/etc/gitconfig"))


def image_root(image: CachedImage, folder: Path, step_user: Owner, *, has_git_filters: bool) -> ImageRoot:
    """It writes those files to `folder`."""
    passwd = path_in_image(image.root, PASSWD)
    contents = {PASSWD: account_for(step_user, Path("/tmp"), "", text_of(passwd) if passwd else "").passwd}
    if has_git_filters:
        contents |= _git_configs(image.root)
    files = [ReadOnlyMount(path.resolve(), path) for path in FILES_OF_THE_MACHINE if path.is_file()]
    folder.mkdir(parents=True, exist_ok=True)
    for number, (seen_at, content) in enumerate(contents.items()):
        file = folder / str(number)
        file.write_bytes(content)
        file.chmod(0o644)
        files.append(ReadOnlyMount(file, seen_at))
    return ImageRoot(image.root, image.record.variables, tuple(files))


def _git_configs(root: Path) -> dict[Path, bytes]:
    configs = {}
    for seen_at in _GIT_CONFIGS:
        file = path_in_image(root, seen_at)
        try:
            content = None if file is None else without_filter_processes(file)
        except GitError as failure:
            raise FailedPreconditionError(
                Reason.IMAGE_UNUSABLE, f"Git cannot read the image's {seen_at} ({failure.cause}). Fix it in the image."
            ) from None
        if content is not None:
            configs[seen_at] = content
    return configs
