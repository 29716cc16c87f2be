"""What the config files of Dovecot and Postfix say about mailboxes.

They are read as text: training has neither the network nor the keys that `postconf` and `doveconf` ask for.
"""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_DEEPEST_INCLUDE = 5
_COMMENT = re.compile(r"(?:^|\s)#.*")


class Setting(NamedTuple):
    section: str  # The innermost, such as "mailbox Junk".
    key: str
    value: str


def dovecot_settings(machine: Path, without: Path | None = None) -> Iterator[Setting]:
    """Yield the settings in order, so that the last one holds. `without` is a file to pass over."""
    main = machine / "etc/dovecot/dovecot.conf"
    files = [main] if os.path.exists(main) else _files(main.parent / "conf.d/*.conf")
    sections = [""]
    for line in (line for file in files for line in _dovecot_lines(file, machine, 0, without)):
        key, equals, value = line.partition("=")
        if equals:
            yield Setting(sections[-1], key.strip(), value.strip().strip("\"'").replace("\\\\", "\\"))
        elif line.endswith("{"):
            sections.append(line[:-1].strip().replace('"', ""))
        elif line == "}" and len(sections) > 1:
            sections.pop()


def postfix_settings(machine: Path) -> dict[str, str]:
    other_instance = os.environ.get("MAIL_CONFIG") if machine == Path("/") else None
    text = re.sub(r"(?m)^\s*#.*\n", "", _text(Path(other_instance or machine / "etc/postfix", "main.cf")))
    settings = dict(re.findall(r"(?m)^(\w+)[ \t]*=(?:[ \t]*\n)?[ \t]+(\S+)", text.replace("=", "= ")))
    return {
        key: re.sub(r"\$[{(]?(\w+)[})]?", lambda name: settings.get(name[1], ""), value)
        for key, value in settings.items()
    }


def _dovecot_lines(file: Path, machine: Path, depth: int, without: Path | None) -> Iterator[str]:
    for line in _text(file).replace("\\\n", " ").splitlines():
        line = _COMMENT.sub("", line).strip()
        if not line.startswith("!include"):
            yield line
        elif depth < _DEEPEST_INCLUDE:
            name = line.split(maxsplit=1)[-1]
            for included in _files(machine / name[1:] if name.startswith("/") else file.parent / name):
                if included != without:
                    yield from _dovecot_lines(included, machine, depth + 1, without)


def _files(pattern: Path) -> list[Path]:
    return sorted(map(Path, glob.glob(str(pattern))))


def _text(file: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(file.read_bytes())
    return ""
