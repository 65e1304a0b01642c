import threading

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import jax_linclass as lc
from jax_linclass.runtime import threads
from tests import oracle


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_calls_that_overlap_leave_blas_as_it_was():
    entered, may_leave = threading.Event(), threading.Event()

    def second():
        with threads.own_threads():
            entered.set()
            may_leave.wait(10)

    with threadpool_limits(2):
        with threads.own_threads():
            (other := threading.Thread(target=second)).start()
            assert entered.wait(10) and blas_threads() == {1}
        may_leave.set()
        other.join()
        assert blas_threads() == {2}


@pytest.mark.parametrize(("limit", "cores", "n_started"), [(1, 16, 0), (2, 16, 1), (12, 1, 0)])
def test_a_fit_keeps_to_the_limit_on_threads(limit, cores, n_started, monkeypatch):
    x, y = oracle.draw(n=60_000, d=30)
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threads, "_n_cores", lambda: cores)
    monkeypatch.setattr(threading.Thread, "start", lambda it: started.append(it) or start(it))
    with threadpool_limits(limit):
        lc.fit(x, y, 1e-3)
    assert len(started) == n_started and not any(thread.is_alive() for thread in started)


def test_a_dozen_threads_give_the_answer_of_one(monkeypatch):
    x, y = oracle.draw(3, n=60_000, d=30)
    monkeypatch.setattr(threads, "_n_cores", lambda: 16)
    with threadpool_limits(12):
        assert threads.n_threads() == 12
        many = lc.fit(x, y, 1e-3)
    with threadpool_limits(1):
        assert many.objective == pytest.approx(lc.fit(x, y, 1e-3).objective, rel=1e-7)


@pytest.mark.parametrize(("quota", "expected"), [("250000 100000", 3), ("max 100000", 16)])
def test_a_container_s_quota_counts(quota, expected, monkeypatch, tmp_path):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(threads, "CGROUP", tmp_path)
    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda _: range(16), raising=False)
    assert threads._n_cores.__wrapped__() == expected
