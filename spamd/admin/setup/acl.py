"""Reads and changes a file's access control list, since many servers lack setfacl."""

import errno
import os
import pwd
import struct
from pathlib import Path

from spamd.errors import UnavailableError

# This is the form in which Linux stores such a list.
_ACL = "system.posix_acl_access"
_ACL_HEADER, _ACL_ENTRY = struct.pack("<I", 2), struct.Struct("<HHI")
_OWNER, _USER, _GROUP, _MASK, _OTHERS = 0x01, 0x02, 0x04, 0x10, 0x20
_NO_ID = 0xFFFFFFFF

# This gives the permissions for each tag and id.
_Acl = dict[tuple[int, int], int]


def names(path: Path, uid: int) -> bool:
    return (_USER, uid) in _acl_of(path)


def permits(path: Path, user: pwd.struct_passwd | None, right: int) -> bool:
    """Return whether the user has this right. None, for a user yet to be added, has the rights of anyone."""
    acl, status = _acl_of(path), path.stat()
    mask = acl.get((_MASK, _NO_ID), 7)
    if user and user.pw_uid in (0, status.st_uid):
        return True
    if user and (_USER, user.pw_uid) in acl:
        return bool(acl[_USER, user.pw_uid] & mask & right)
    if user and status.st_gid in os.getgrouplist(user.pw_name, user.pw_gid):
        return bool(acl[_GROUP, _NO_ID] & mask & right)
    return bool(acl[_OTHERS, _NO_ID] & right)


def permit(path: Path, user: str, right: int) -> None:
    acl, uid = _acl_of(path), pwd.getpwnam(user).pw_uid
    acl[_USER, uid] = acl.get((_USER, uid), 0) | right
    acl[_MASK, _NO_ID] = acl.get((_MASK, _NO_ID), acl[_GROUP, _NO_ID]) | right
    try:
        _set_acl(path, acl)
    except OSError as error:
        raise UnavailableError(
            f"cannot give {user} access to {path}: {error.strerror}; give it by the file's group instead"
        ) from None


def revoke(path: Path, uid: int) -> None:
    acl = _acl_of(path)
    del acl[_USER, uid]
    if all(number == _NO_ID for _, number in acl):
        # Without a mask, Linux turns the list back into a plain mode.
        acl[_GROUP, _NO_ID] &= acl.pop((_MASK, _NO_ID))
    _set_acl(path, acl)


def _acl_of(path: Path) -> _Acl:
    try:
        stored = os.getxattr(path, _ACL)[len(_ACL_HEADER) :]
        return {(tag, number): rights for tag, rights, number in _ACL_ENTRY.iter_unpack(stored)}
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.ENOTSUP):
            raise
    mode = path.stat().st_mode
    return {(_OWNER, _NO_ID): mode >> 6 & 7, (_GROUP, _NO_ID): mode >> 3 & 7, (_OTHERS, _NO_ID): mode & 7}


def _set_acl(path: Path, acl: _Acl) -> None:
    entries = (_ACL_ENTRY.pack(tag, acl[tag, number], number) for tag, number in sorted(acl))
    os.setxattr(path, _ACL, _ACL_HEADER + b"".join(entries))
