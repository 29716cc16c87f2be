"""The product as pip installs it, outside the checkout. Its libraries are borrowed from this environment."""

import json
import os
import shutil
import sys
import venv

from harness import CHECKOUT, samples
from harness.processes import output_of

SOURCES = ("spamd", "conf", "systemd", "setup.cfg", "setup.py", "pyproject.toml", "README.md", "LICENSE")
OFFLINE = ("--quiet", "--no-index", "--no-deps", "--no-build-isolation")
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")


def wheel_from_git_url(source):
    """Pip installs a git URL by way of such a wheel, so one build, which is slow, tries both."""
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    for step in (["init"], ["add", "."], [*identity, "commit", "--message=test"]):
        output_of(["git", *step], cwd=source)
    unoptimized = os.environ | {"CC": """sh -c 'exec gcc "$@" -O0' -""", "LDSHARED": "gcc -shared"}
    output_of(
        [*PIP, "wheel", *OFFLINE, "--wheel-dir", source.parent, f"git+file://{source}"], env=unoptimized
    )
    return next(source.parent.glob("spamd_milter-*.whl"))


def test_the_commands_work_and_the_shipped_files_come_along(site):
    source, prefix = site.folder / "source", site.folder / "prefix"
    source.mkdir()
    output_of(["cp", "--recursive", *SOURCES, ".gitignore", source], cwd=CHECKOUT)
    venv.create(prefix)
    libraries = next(prefix.glob("lib/*/site-packages"))
    (libraries / "borrowed.pth").write_text("\n".join(p for p in sys.path if p.endswith("site-packages")))
    output_of(
        [
            prefix / "bin/python",
            *PIP[1:],
            "install",
            *OFFLINE,
            "--ignore-installed",
            wheel_from_git_url(source),
        ],
        cwd="/",
    )
    shutil.rmtree(source)

    def files(folder, *names):
        found = (path for name in names for path in (folder / name).rglob("*") if path.is_file())
        return {path.relative_to(folder) for path in found if path.suffix not in (".pyc", ".so")}

    assert files(prefix / "share/spamd-milter", "conf", "systemd") == files(CHECKOUT, "conf", "systemd")
    assert files(libraries, "spamd") == files(CHECKOUT, "spamd")
    compiled = {path.name.partition(".")[0] for path in libraries.glob("spamd/**/*.so")}
    assert compiled == {
        path.stem for path in CHECKOUT.glob("spamd/**/*.py") if "\nimport cython\n" in path.read_text()
    }

    def run(command, *arguments):
        return output_of([prefix / "bin" / command, "--config", site.config_path, *arguments], cwd="/")

    ham = samples.write_folder(site.folder / "ham", samples.ham(25))
    run("spamd-train", "--ham", ham, "--spam", samples.write_folder(site.folder / "spam", samples.spam(25)))
    assert json.loads(run("spamdctl", "check", "--json", next(ham.iterdir())))["verdict"] == "ham"
    assert all("--config" in run(server, "--help") for server in ("spamd-milter", "spamd-web"))
    (site.folder / "etc/mail").mkdir(parents=True)
    (site.folder / "etc/mail/sendmail.mc").touch()
    assert "Write " in run("spamdctl", "setup", "--root", site.folder, "--user", "games")
