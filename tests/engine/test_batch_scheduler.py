from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_sc.engine.gpu.device_state import DeviceState, StatePool
from edge_sc.engine.gpu.scheduler import BatchOptions, BatchScheduler
from edge_sc.engine.options import MAX_BATCH_SIZE
from edge_sc.settings import MAX_SOURCES

OPTIONS = BatchOptions(timeout_s=0.01, idle_timeout_s=1)
ENGINE = SimpleNamespace(max_batch_size=3)


def create_request(thread_id, time_s, engine=ENGINE):
    return SimpleNamespace(engine=engine, thread_id=thread_id, submit_time_s=time_s)


def create_scheduler(active_thread_count):
    scheduler = BatchScheduler(OPTIONS)
    for thread_id in range(active_thread_count):
        scheduler.add_requests([create_request(thread_id, 0)])
        scheduler.pop_batch()
    return scheduler


def test_one_batch_holds_every_source_of_a_daemon():
    assert MAX_BATCH_SIZE >= MAX_SOURCES


def test_a_single_thread_never_waits():
    scheduler = create_scheduler(active_thread_count=1)
    assert scheduler.compute_wait_s(0.3) is None
    scheduler.add_requests([create_request(0, 0.3)])
    assert scheduler.compute_wait_s(0.3) == 0


def test_the_deadline_is_that_of_the_oldest_request():
    scheduler = create_scheduler(active_thread_count=5)
    scheduler.add_requests([create_request(0, 0.300)])
    scheduler.add_requests([create_request(1, 0.306)])
    assert scheduler.compute_wait_s(0.306) == pytest.approx(0.004)
    assert scheduler.compute_wait_s(0.311) == 0
    assert [request.thread_id for request in scheduler.pop_batch()] == [0, 1]


@pytest.mark.parametrize(("active_thread_count", "request_count"), [(2, 2), (5, ENGINE.max_batch_size)])
def test_a_complete_or_full_batch_runs_before_its_deadline(active_thread_count, request_count):
    scheduler = create_scheduler(active_thread_count)
    for thread_id in range(request_count):
        assert scheduler.compute_wait_s(0.3) != 0
        scheduler.add_requests([create_request(thread_id, 0.3)])
    assert scheduler.compute_wait_s(0.3) == 0


def test_an_idle_thread_is_not_waited_for():
    scheduler = create_scheduler(active_thread_count=2)
    scheduler.add_requests([create_request(0, 1.5)])
    assert scheduler.compute_wait_s(1.5) == 0


@given(st.lists(st.integers(0, 2), max_size=30))
def test_each_request_runs_once_in_order_and_on_its_own_engine(engine_indices):
    engines = [SimpleNamespace(max_batch_size=size) for size in (1, 2, 8)]
    requests = [create_request(thread_id, 0, engines[index]) for thread_id, index in enumerate(engine_indices)]
    scheduler = BatchScheduler(OPTIONS)
    scheduler.add_requests(requests)
    completed = []
    while scheduler.compute_wait_s(1) is not None:
        batch = scheduler.pop_batch()
        assert len(batch) <= batch[0].engine.max_batch_size
        assert all(request.engine is batch[0].engine for request in batch)
        completed += batch
    for engine in engines:
        expected = [request for request in requests if request.engine is engine]
        assert [request for request in completed if request.engine is engine] == expected


def test_state_memory_is_reused_only_after_its_state_is_collected():
    pool = StatePool(iter(range(256, 2560, 256)).__next__)
    states = [DeviceState(), DeviceState()]
    assert [pool.assign_memory(state) for state in states] == [256, 512]
    del states[0]
    states += [DeviceState(), DeviceState()]
    assert [pool.assign_memory(state) for state in states[1:]] == [256, 768]
