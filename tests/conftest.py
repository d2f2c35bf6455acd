"""Property tests are seeded and quick. `--hypothesis-profile=long` searches afresh, at length."""

import functools
import itertools
import shutil
import signal

import pytest
from hypothesis import HealthCheck, settings

from saturant.lowering import schedule
from saturant.tools.verify.schedules import check_schedule

COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=100, derandomize=True, **COMMON)
settings.register_profile("long", max_examples=2000, derandomize=False, **COMMON)
settings.load_profile("quick")

# A background job ignores Ctrl-C, and so would the processes that tests start and interrupt.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

_numbers = itertools.count()


def _checked(lower):
    @functools.wraps(lower)
    def lower_and_check(plan, *arguments, **options):
        lowered = lower(plan, *arguments, **options)
        check_schedule(plan, lowered.schedule, lowered.routines)
        return lowered

    return lower_and_check


# Every plan that a test lowers is proved free of races and overlaps.
schedule.lower = _checked(schedule.lower)


@pytest.fixture(scope="session", autouse=True)
def _session_cache(tmp_path_factory):
    """Fixtures that outlive a test stay out of the user's compile cache too."""
    folder = tmp_path_factory.mktemp("caches")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SATURANT_CACHE", str(folder / "session"))
        patch.delenv("SATURANT_CACHE_BYTES", raising=False)
        yield folder


@pytest.fixture(autouse=True)
def cache_folder(_session_cache, monkeypatch):
    """Each test starts with an empty compile cache."""
    folder = _session_cache / str(next(_numbers))
    monkeypatch.setenv("SATURANT_CACHE", str(folder))
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def sorts_are_tasks(monkeypatch):
    """Makes `np.sort` a task that Python runs, as a PyTorch operator with no converter is."""
    from saturant.frontends.common import ordering, tasks
    from saturant.graph.tasks.released import SortTask

    def sort(x, axis):
        return tasks.run(SortTask(x.axis(axis), False), [x], lambda _: [x.builder.type(x.node)])[0]

    monkeypatch.setattr(ordering, "sort", sort)
