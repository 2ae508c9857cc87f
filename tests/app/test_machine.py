import psutil
import pytest

from epochal.app.machine import usable_memory

UNLIMITED_IN_VERSION_1 = str(2**63 - 4096)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"a/b/memory.max": "max\n", "a/memory.max": "5000\n"}),
        ("0::/", {"memory.max": "5000\n"}),
        (
            "5:cpu:/other\n4:memory:/a\n0::/",
            {
                "memory/a/memory.limit_in_bytes": "5000",
                "memory/memory.limit_in_bytes": UNLIMITED_IN_VERSION_1,
            },
        ),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "5000"}),
    ],
    ids=["parent's limit", "container", "version 1", "container under version 1"],
)
def test_the_limit_of_a_control_group_is_the_budget(tmp_path, membership, files):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    assert usable_memory(root=tmp_path) == 5000


def test_without_one_some_of_the_machine_is_left_to_others(tmp_path):
    assert 0.5 < usable_memory(root=tmp_path) / psutil.virtual_memory().total < 1
