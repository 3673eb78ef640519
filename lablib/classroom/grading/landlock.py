"""Runs a command under Linux's Landlock. This is a script, as Landlock has no common command.

Its arguments are the command, after JSON that gives the paths to "list", "read" and "write".
"""

import ctypes
import errno
import json
import os
import struct
import sys

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_GET_VERSION = _PATH_BENEATH = 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_ALL = (1 << 15) - 1
_RIGHTS = {"list": _READ_DIR, "read": _EXECUTE | _READ_FILE | _READ_DIR, "write": _ALL}
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_SOCKETS_AND_SIGNALS = 3
_NO_NEW_PRIVILEGES, _CAPABILITIES_VERSION = 38, 0x20080522
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.EACCES


def _checked(result: int) -> int:
    if result < 0:
        sys.exit(f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result


def _restrict_files(libc: ctypes.CDLL, paths: dict[str, list[str]]) -> None:
    version = _checked(libc.syscall(_CREATE_RULESET, None, 0, _GET_VERSION))
    if version < 3:
        sys.exit("Landlock: before Linux 6.2, it lets any file be emptied")
    handled = struct.pack("QQQ", _ALL, 0, _SOCKETS_AND_SIGNALS if version >= 6 else 0)
    ruleset = _checked(libc.syscall(_CREATE_RULESET, handled, len(handled), 0))
    for kind, rights in _RIGHTS.items():
        for path in paths[kind]:
            allowed = rights if os.path.isdir(path) else rights & _OF_FILES  # noqa: PTH112
            rule = struct.pack("=Qi", allowed, descriptor := os.open(path, os.O_PATH))
            _checked(libc.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0))
            os.close(descriptor)
    _checked(libc.syscall(_RESTRICT_SELF, ruleset, 0))


def _refuse_calls() -> None:
    """Landlock does not guard a file's mode, and most versions refuse no socket but TCP's."""
    seccomp = ctypes.CDLL("libseccomp.so.2", use_errno=True)
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(_ALLOW))
    for name in (b"socket", b"io_uring_setup", b"chmod", b"fchmod", b"fchmodat"):
        call = seccomp.seccomp_syscall_resolve_name(name)
        _checked(seccomp.seccomp_rule_add(rules, _REFUSE, call, 0))
    _checked(seccomp.seccomp_load(rules))


def _drop_privileges(libc: ctypes.CDLL) -> None:
    """Those of root too, with which an answer could undo the rest."""
    _checked(libc.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0))
    _checked(libc.capset(struct.pack("Ii", _CAPABILITIES_VERSION, 0), bytes(24)))


def main(paths: str, *command: str) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    _drop_privileges(libc)
    _refuse_calls()
    _restrict_files(libc, json.loads(paths))
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
