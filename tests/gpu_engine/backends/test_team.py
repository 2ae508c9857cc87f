from gpu_engine.backends.cpu.team import Staffing


def sizes_over(staffing, windows, speeds, starved):
    """The sizes that a team uses while each size runs at the given speed."""
    used = []
    for _ in range(windows):
        used.append(staffing.size)
        staffing.observe(speeds[staffing.size], starved if staffing.size == 4 else 0)
    return used


def test_a_team_with_all_its_cores_never_tries_another_size():
    assert set(sizes_over(Staffing(4), 200, {4: 100}, starved=0)) == {4}


def test_a_team_leaves_out_a_busy_core_and_takes_it_back_once_it_is_free():
    staffing = Staffing(4)
    assert sizes_over(staffing, 200, {4: 30, 3: 75}, starved=1).count(3) > 190
    assert sizes_over(staffing, 200, {4: 100, 3: 75}, starved=0)[70:] == [4] * 130


def test_a_thread_that_only_waits_for_work_stays_in_the_team():
    assert sizes_over(Staffing(4), 200, {4: 100, 3: 90}, starved=1).count(4) > 190
