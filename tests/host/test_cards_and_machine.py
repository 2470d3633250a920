import pytest

from rocbuild.engines.vllm import deployment
from rocbuild.host.cards import native_archs, offered_cards
from rocbuild.host.machine import GB, probe_machine
from tests.host.machines import add_cards, write

MEMINFO = {"proc/meminfo": f"MemTotal: {64 << 20} kB\nMemFree: 1024 kB\nMemAvailable: {40 << 20} kB\n"}


@pytest.mark.parametrize(
    ("version", "arch"), [(90006, "gfx906"), (90010, "gfx90a"), (90402, "gfx942"), (110501, "gfx1151")]
)
def test_a_card_is_read_from_the_topology(tmp_path, version, arch):
    (card,) = offered_cards(add_cards(tmp_path, version))
    assert (card.index, card.arch, card.vram_bytes, card.render_minor) == (0, arch, 16 * GB, 128)


def test_no_driver_means_no_cards(tmp_path):
    assert offered_cards(tmp_path) == ()


def test_nodes_are_in_numeric_order(tmp_path):
    cards = offered_cards(add_cards(tmp_path, *[90008] * 9, 110000))
    assert [card.arch for card in cards] == ["gfx908"] * 9 + ["gfx1100"]


def test_an_integrated_gpu_counts_only_when_alone(tmp_path):
    both = offered_cards(add_cards(tmp_path, 100306, 110000))
    assert native_archs(both) == ("gfx1100",)
    assert native_archs(both[:1]) == ("gfx1036",)


@pytest.mark.parametrize(("cores", "jobs"), [(8, 8), (64, 20)])
def test_jobs_are_limited_by_cores_and_by_memory(tmp_path, cores, jobs):
    assert probe_machine(write(tmp_path, MEMINFO), cores).jobs == jobs


def test_cgroup_2_limits_are_inherited_and_page_cache_is_free(tmp_path):
    limits = {
        "proc/self/cgroup": "0::/ci/job\n",
        "sys/fs/cgroup/ci/job/cpu.max": "max 100000\n",
        "sys/fs/cgroup/ci/job/memory.max": "max\n",
        "sys/fs/cgroup/ci/cpu.max": "550000 100000\n",
        "sys/fs/cgroup/ci/memory.max": f"{10 * GB}\n",
        "sys/fs/cgroup/ci/memory.current": f"{9 * GB}\n",
        "sys/fs/cgroup/ci/memory.stat": f"anon {3 * GB}\nactive_file {GB}\ninactive_file {5 * GB}\n",
    }
    machine = probe_machine(write(tmp_path, MEMINFO | limits), 64)
    assert (machine.cores, machine.free_bytes, machine.total_bytes, machine.jobs) == (6, 7 * GB, 10 * GB, 3)


def test_cgroup_1_limits_as_a_container_sees_them(tmp_path):
    limits = {
        "proc/self/cgroup": "5:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "400000\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{GB}\n",
        "sys/fs/cgroup/memory/memory.usage_in_bytes": "4096\n",
    }
    machine = probe_machine(write(tmp_path, MEMINFO | limits), 64)
    assert (machine.cores, machine.jobs) == (4, 1)


def test_unreadable_memory_is_unknown_not_zero(tmp_path):
    machine = probe_machine(tmp_path, 4)
    assert (machine.free_bytes, machine.jobs) == (None, 4)


def test_check_model_takes_native_as_a_build_does(tmp_path, monkeypatch):
    cards = offered_cards(add_cards(tmp_path, 100306, 110000))
    monkeypatch.setattr(deployment, "offered_cards", lambda: cards)
    assert deployment.parse_accelerator("native").arch == "gfx1100"
