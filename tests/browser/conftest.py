import os

import pytest

from tests.browser.lab import Lab, chromium, chromium_path, server


@pytest.fixture(scope="session")
def browser():
    if chromium_path() is None:
        if os.environ.get("CI"):
            pytest.fail("CI must have Chromium on the PATH.")
        pytest.skip("Chromium is not on the PATH.")
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="session")
def running_lab(browser, tmp_path_factory):
    with server(tmp_path_factory.mktemp("lab")) as (address, folder):
        yield Lab(browser, address, folder)


@pytest.fixture
def lab(running_lab):
    """One server, page and kernel serve every test. None may log an error or reach for another machine."""
    yield running_lab
    faults, running_lab.faults[:] = list(running_lab.faults), []
    assert not faults
