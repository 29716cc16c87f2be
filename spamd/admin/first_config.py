"""The config file that a new site starts with."""

import json
from collections.abc import Sequence
from pathlib import Path

from spamd.admin.machine import Machine
from spamd.admin.mailboxes import Mailboxes
from spamd.admin.mta import Mta
from spamd.admin.shipped import shipped_folder
from spamd.config import Config

_TEMPLATE = """\
# Written by `spamdctl setup`, which never changes it again. After an edit: systemctl reload spamd-milter
# Every key is explained in {example}

state_dir: {state_dir}
profile: average          # cautious | average | aggressive

policy:
  harshest_action: tag    # tag: all mail is delivered. quarantine or reject: as far as the profile goes

milter:
  socket: {socket}
  shadow: {shadow}{padding}# true: take no action, and write only X-Spamd-Milter-* headers
  trusted_networks:{networks}

training:
  ham:{ham}
  spam:{spam}
  sent:{sent}
"""


def first_config(machine: Machine, mta: Mta, mailboxes: Mailboxes, shadow: bool) -> str:
    return _TEMPLATE.format(
        example=shipped_folder() / "conf/spamd.yaml",
        state_dir=_quoted(machine.at(Config().state_dir)),
        socket=_quoted(f"unix:{mta.best_socket()}"),
        shadow=json.dumps(shadow),
        padding=" " * (12 if shadow else 11),
        networks=_list(mta.own_networks()),
        **{kind: _list(patterns) for kind, patterns in mailboxes._asdict().items()},
    )


def _quoted(value: str | Path) -> str:
    return json.dumps(str(value), ensure_ascii=False)


def _list(values: Sequence[str | Path]) -> str:
    return "".join(f"\n    - {_quoted(value)}" for value in values) or " []"
