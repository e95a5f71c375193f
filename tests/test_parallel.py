import distributed
import pytest

from rulesight import parallel
from rulesight.errors import RunError


@pytest.fixture
def idle(tmp_path):
    loopback = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", local_directory=str(tmp_path), **loopback) as cluster:
        yield cluster


def test_a_cluster_without_workers_is_given_up(idle, monkeypatch):
    monkeypatch.setattr(parallel, "_LONGEST_WAIT", 0.5)
    with parallel.Cluster(idle.scheduler_address) as workers, pytest.raises(RunError, match="no worker"):
        list(workers.map(abs, [1]))


def test_the_wait_in_the_manuals_slurm_script_ends(idle):
    with pytest.raises(TimeoutError):
        idle.wait_for_workers(1, timeout=0.2)


def test_a_scheduler_that_stops_is_named(idle):
    def items():
        yield 1
        idle.close()

    with parallel.Cluster(idle.scheduler_address) as workers, pytest.raises(RunError, match="has stopped"):
        list(workers.map(abs, items()))


@pytest.mark.parametrize(("platform", "expected"), [("win32", 61), ("linux", 128)])
def test_windows_gets_no_more_workers_than_it_allows(platform, expected, monkeypatch):
    asked = []
    with monkeypatch.context() as patch:
        patch.setattr(parallel, "ProcessPoolExecutor", lambda count, **options: asked.append(count))
        patch.setattr(parallel.sys, "platform", platform)
        parallel.ProcessPool(128, print)
    assert asked == [expected]
