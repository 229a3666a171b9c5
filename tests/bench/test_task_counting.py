from bench.accounting import Arrival
from bench.tasks import calls, report
from bench.tasks.counting import faults, percentiles
from bench.tasks.queues import Ours


def test_a_lost_a_doubled_a_stray_and_an_unstored_task_are_each_noticed():
    def found(keys, stored):
        counts = faults([range(2), range(10, 12)], [Arrival(key, 0, 0, 0) for key in keys], stored)
        return {name: count for name, count in counts.items() if count}

    assert found([11, 0, 1, 10], 4) == {}
    assert found([0, 1, 10], 3) == {"lost": 1}
    assert found([0, 1, 1, 1, 10], 3) == {"lost": 1, "doubled": 2}
    assert found([0, 1, 2, 10, 11], 5) == {"stray": 1}
    assert found([0, 1, 10, 11], 3) == {"unstored": 1}


def test_a_percentile_is_a_time_that_was_measured():
    assert percentiles("late", range(200, 0, -1)) == {"late_p50_ms": 100, "late_p99_ms": 198, "late_max_ms": 200}
    assert set(percentiles("late", []).values()) == {None}


def test_real_tasks_are_shared_between_processes_counted_and_found_on_record():
    load = calls.Load("processes", callers=2, seconds=1, warm_seconds=0.05, count=25, batch=4)
    [row] = calls.measure(Ours("sqlite"), load)
    assert (row["tasks"], row["lost"], row["doubled"], row["stray"], row["unstored"]) == (25, 0, 0, 0, 0)
    assert "2 processes" in report.tables([{"scenario": "batches", **row}])
