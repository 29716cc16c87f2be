"""Makes changes to main.cf and master.cf, through postconf."""

import grp
import pwd
import re
import shutil
import tempfile
from pathlib import Path

from spamd.admin.machine import account
from spamd.admin.setup.changes import Change, keep_original, original_of
from spamd.errors import ConfigError
from spamd.mta.postconf import Parameter, Postconf


def override_text(entries: list[str]) -> str:
    """Return a list as the value of an override in master.cf, which may hold no spaces."""
    tight = (re.sub(r"\s*([{}=,])\s*", r"\1", entry) for entry in entries)
    return ",".join(",".join(entry.split()) for entry in tight)


class PostfixEditor(Postconf):
    def owner(self) -> pwd.struct_passwd:
        name = self.get("mail_owner")
        if (owner := account(name)) is None:
            raise ConfigError(f"{self.folder}/main.cf: this machine has no user {name}, which is mail_owner")
        return owner

    def group(self) -> str:
        return grp.getgrgid(self.owner().pw_gid).gr_name

    def written_before_setup(self) -> dict[str, str]:
        with tempfile.TemporaryDirectory() as folder:
            for file in (self.folder / "main.cf", self.folder / "master.cf"):
                shutil.copy2(
                    original_of(file) if original_of(file).exists() else file, Path(folder, file.name)
                )
            return Postconf(Path(folder)).written()

    def deletion(self, parameter: Parameter) -> Change:
        file, option = ("master.cf", "-PX") if parameter.service else ("main.cf", "-X")
        return Change(
            f"Take out of {self.folder / file}: {parameter.key}", "", lambda: self.run(option, parameter.key)
        )

    def change(self, parameter: Parameter, entries: list[str], why: str) -> Change:
        if parameter.service:
            value = override_text(entries)
            file, option, shown = "master.cf", "-P", f"-o {parameter.name}={value}"
            why = f"for the service {parameter.service.name}, {why}"
        else:
            value = ", ".join(entries)
            file, option, shown = "main.cf", "-e", f"{parameter.name} = {value}"

        def make() -> None:
            keep_original(self.folder / file)
            self.run(option, f"{parameter.key}={value}")

        return Change(f"Set in {self.folder / file}: {why}", shown, make)
