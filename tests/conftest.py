import os
import shutil

import pytest

from harness import corpora, samples
from harness.postfix import Postfix
from harness.postgres import Postgres
from harness.processes import scratch_folder
from harness.sendmail import Sendmail
from harness.site import Site
from tests.learning.learner import Learner

# They boot whole machines, and need the package: `make test-deb`.
collect_ignore = ["package"]
# With these waits, a busy machine changes no result. A test of a timeout sets its own.
Site.usual = {"milter": {"deadline_seconds": 20}, "dns": {"timeout_seconds": 10}}


@pytest.fixture
def scratch():
    with scratch_folder() as folder:
        yield folder


@pytest.fixture
def site(scratch):
    return Site(scratch)


@pytest.fixture(scope="session")
def trained_state():
    with scratch_folder() as folder:
        site = Site(folder)
        site.train(samples.ham(150), samples.spam(150))
        yield site.state_dir


@pytest.fixture
def trained_site(site, trained_state):
    """A site whose model may quarantine and reject, though it was tested on little mail."""
    shutil.copytree(trained_state, site.state_dir, symlinks=True)
    site.configure(policy={"min_tested_ham": 0})
    return site


@pytest.fixture(scope="session")
def corpus():
    def unpacked(name):
        try:
            return corpora.corpus(name)
        except corpora.CorpusMissing as missing:
            pytest.skip(str(missing))

    return unpacked


@pytest.fixture(scope="session")
def as_root():
    if os.geteuid() != 0:
        pytest.skip("needs root, as real mail servers do; `make test` uses sudo")


@pytest.fixture(scope="session")
def postgres(as_root):
    with scratch_folder() as folder, Postgres(folder) as server:
        yield server


@pytest.fixture(params=[Postfix, Sendmail], ids=["postfix", "sendmail"])
def mta_kind(request, as_root):
    return request.param


@pytest.fixture
def learner(site):
    return Learner(site)


@pytest.fixture
def trained_learner(trained_site):
    return Learner(trained_site)
