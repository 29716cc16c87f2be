"""Compiles the reader's inner loops. All else about the package is in setup.cfg."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

# A module asks for it by importing cython. Bounds checks stay on: these loops read what strangers send.
SOURCES = [path for path in sorted(Path("spamd").rglob("*.py")) if "\nimport cython\n" in path.read_text()]

setup(
    ext_modules=cythonize(
        [
            Extension(".".join(path.with_suffix("").parts), [str(path)], extra_compile_args=["-O3", "-g0"])
            for path in SOURCES
        ],
        build_dir="build/cython",
        compiler_directives={"language_level": 3, "boundscheck": True, "auto_pickle": False},
        quiet=True,
    ),
    options={"build_ext": {"parallel": True}},
)
