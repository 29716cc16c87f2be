"""YAML text to a tree of nodes that know their line. Values stay text: the schema says what they mean."""

import re

import yaml

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# YAML reserves the first character of `@example.org`, `*@example.org` and `"Ann" <ann@example.org>`.
# A private-use character in front makes them plain text, and `text_of` takes it out again.
_UNQUOTED_ADDRESS = re.compile(r"""(?<=[\s\[{,])(?=\*?@\w|"[^"\n]*" *<[^>\s]+@)""")
_SHIELD = "\ue000"


class ProblemAt(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def parse(content: bytes) -> yaml.Node | None:
    try:
        # Lines pasted from a web page bring no-break spaces.
        text = _UNQUOTED_ADDRESS.sub(_SHIELD, content.decode("utf-8-sig").replace("\xa0", " "))
        root: yaml.Node | None = yaml.compose(text, _LOADER)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ProblemAt(line, "this is not UTF-8 text; save the file as UTF-8") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        raise ProblemAt(line, "this holds a control character; save the file as plain UTF-8 text") from None
    except yaml.MarkedYAMLError as error:
        raise _explained(error, text.split("\n")) from None
    return root


def _explained(error: yaml.MarkedYAMLError, lines: list[str]) -> ProblemAt:
    # An unclosed quote or bracket, or a missing colon, only shows further down: name where it began.
    began_earlier = (
        error.context_mark and "block" not in str(error.context) and "plain" not in str(error.context)
    )
    mark = error.context_mark if began_earlier else error.problem_mark
    index = min(mark.line if mark else 0, len(lines) - 1)
    line = lines[index].replace(_SHIELD, "")
    if re.match(r" *\t", line):
        return ProblemAt(index + 1, "this line is indented with a tab; YAML allows only spaces")
    return ProblemAt(
        index + 1,
        f"{line.strip()!r} is not valid YAML ({error.problem}); write `key: value`, indent a section's keys "
        "alike, and put quotes around a value with [ ] * or : in it",
    )


def line_of(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def text_of(node: yaml.ScalarNode) -> str:
    return str(node.value).replace(_SHIELD, "").strip()


def is_null(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"
