from hypothesis import given
from hypothesis import strategies as st

from graphgym_ext.study.schedule import Work, parcels, shard

cohorts = st.lists(
    st.tuples(st.sampled_from("abc"), st.integers(1, 12), st.floats(1, 100)),
    min_size=1,
    max_size=20,
)


def runs_of(cohorts):
    return [
        Work((index, seed), data, str(index), cost)
        for index, (data, seeds, cost) in enumerate(cohorts)
        for seed in range(seeds)
    ]


def specs(groups):
    return sorted(run.spec for group in groups for run in group)


@given(cohorts, st.integers(1, 8), st.booleans())
def test_each_run_is_in_one_task_of_one_dataset(cohorts, workers, whole):
    runs = runs_of(cohorts)
    found = parcels(runs, workers, whole)
    assert specs(found) == specs([runs])
    assert all(len({run.data for run in task}) == 1 for task in found)


@given(cohorts, st.integers(2, 8))
def test_cpu_workers_end_within_one_run_of_each_other(cohorts, workers):
    runs = runs_of(cohorts)
    clocks = [0.0] * workers
    for task in parcels(runs, workers, whole_cohorts=False):
        clocks[clocks.index(min(clocks))] += sum(run.cost for run in task)
    assert max(clocks) - min(clocks) <= 1.001 * max(run.cost for run in runs)


def test_gpus_get_whole_cohorts_unless_they_would_idle():
    runs = runs_of([("a", 10, 1.0)] * 12)
    assert [len(task) for task in parcels(runs, 1, whole_cohorts=True)] == [120]
    assert all(len(task) % 10 == 0 for task in parcels(runs, 4, whole_cohorts=True))
    assert [len(task) for task in parcels(runs[:10], 2, whole_cohorts=True)] == [5, 5]


@given(cohorts, st.integers(1, 6))
def test_shards_are_a_balanced_partition(cohorts, count):
    runs = runs_of(cohorts)
    parts = [shard(runs, index, count) for index in range(count)]
    assert specs(parts) == specs([runs])
    loads = [sum(run.cost for run in part) for part in parts]
    assert max(loads) - min(loads) <= sum(loads) / (4 * count) + max(run.cost for run in runs)
