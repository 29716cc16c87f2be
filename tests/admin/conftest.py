import os

import pytest

from harness.debian import unpack
from tests.recipients.conftest import postfix  # noqa: F401


@pytest.fixture(scope="module")
def postfix_tools(as_root):
    """On the PATH, as on a mail server: set-up, the doctor and the daemon all run them."""
    package = unpack("postfix")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{package.root}/usr/sbin:{os.environ['PATH']}")
        patch.setenv("LD_LIBRARY_PATH", package.library_path)
        yield
