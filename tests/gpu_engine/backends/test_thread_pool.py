from gpu_engine.backends.cpu.thread_pool import PoolSizer


def sizes_over(sizer, windows, speeds, starved):
    """The sizes that a pool uses while each size runs at the given speed."""
    used = []
    for _ in range(windows):
        used.append(sizer.size)
        sizer.observe(speeds[sizer.size], starved if sizer.size == 4 else 0)
    return used


def test_a_pool_with_all_its_cores_never_tries_another_size():
    assert set(sizes_over(PoolSizer(4), 200, {4: 100}, starved=0)) == {4}


def test_a_pool_leaves_out_a_busy_core_and_takes_it_back_once_it_is_free():
    sizer = PoolSizer(4)
    assert sizes_over(sizer, 200, {4: 30, 3: 75}, starved=1).count(3) > 190
    assert sizes_over(sizer, 200, {4: 100, 3: 75}, starved=0)[70:] == [4] * 130


def test_a_thread_that_only_waits_for_work_stays_in_the_pool():
    assert sizes_over(PoolSizer(4), 200, {4: 100, 3: 90}, starved=1).count(4) > 190
