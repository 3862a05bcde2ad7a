import gc
import os
import signal
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
IN_DOCKER = ("docker", "docker-unmounted", "remote")
SLOW_FIXTURES = {"engine", "far", "runtimes", "browser"}


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the suite away from the user's cache, keys and the network."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HARVEY_LAB_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        for name in [name for name in os.environ if name.endswith("_API_KEY")]:
            patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the real test data is not beside this checkout, in ../shared/data")
    return SHARED_DATA


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A suite started in the background inherits an ignored SIGINT, and would pass that on to what it interrupts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports Verifiers and much else, all of which every full garbage collection would then walk."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture
def other_cache(tmp_path, monkeypatch):
    """A cache with no tasks, as on another machine. It shares the `local` runtime, which takes seconds to build."""
    (runtimes := Path(os.environ["HARVEY_LAB_CACHE"], "local")).mkdir(exist_ok=True)
    (cache := tmp_path / "other-cache").mkdir()
    (cache / "local").symlink_to(runtimes)
    return lambda: monkeypatch.setenv("HARVEY_LAB_CACHE", str(cache))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Whatever needs a Docker engine or a browser is slow, and need not say so."""
    for item in items:
        cases = getattr(item, "callspec", None)
        in_docker = cases and any(isinstance(case, str) and case in IN_DOCKER for case in cases.params.values())
        if in_docker or SLOW_FIXTURES & set(item.fixturenames) or item.path.name == "test_docker.py":
            item.add_marker(pytest.mark.slow)
