from contextlib import contextmanager

import pytest

from tests.compilers.lab import DRIVER, Lab


@pytest.fixture(scope="session")
def open_container(engine, usual_image):
    @contextmanager
    def opened():
        with engine.sandbox(usual_image, name="shim-tests", building=True) as sandbox:
            sandbox.put(DRIVER, sandbox.work / DRIVER.name)
            yield sandbox

    return opened


@pytest.fixture(scope="package")
def container(open_container):
    with open_container() as sandbox:
        yield sandbox


@pytest.fixture
def lab(container, usual_image):
    return Lab(container, usual_image)
