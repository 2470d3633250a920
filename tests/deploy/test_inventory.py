"""An installed environment against its lock and its RECORDs."""

from rocbuild.deploy.folder import InstallFolder
from rocbuild.deploy.inventory import Inventory
from rocbuild.deploy.lock import read_lock
from tests.deploy.standins import wheel


def test_an_audit_finds_each_kind_of_damage_and_lists_only_the_locked_files(cli, site):
    assert cli(*site.arguments()).code == 0
    folder = InstallFolder(site.into)
    locked = read_lock(folder.lock).packages
    (site.into / "bin/mine").write_text("a token")

    sound = Inventory(folder.venv)

    names = {path.rpartition("site-packages/")[2] for path in sound.files_of(locked)}
    assert (sound.audit(locked), "bin/mine" in names) == ([], False)
    assert names >= {"bin/engine", "torch/version.py", "rocbuild-environment.pth"}

    packages = next(site.into.glob("lib/*/site-packages"))
    (packages / "torch/version.py").unlink()
    (packages / "engine.py").unlink()
    (packages / "engine.py").write_text("edited")
    found = Inventory(folder.venv).audit(locked | {"absent": "1", "kernels": "2"})
    assert sorted(each.message for each in found) == [
        "absent is in the lock, and is not installed.",
        "engine has files that differ from its RECORD: engine.py.",
        "kernels is 1.0+rocm63, and the lock has 2.",
        "torch lacks files that its RECORD lists: torch/version.py.",
    ]


def test_a_package_outside_the_lock_cannot_vouch_for_a_locked_file(cli, site, tmp_path):
    assert cli(*site.arguments()).code == 0
    folder = InstallFolder(site.into)
    fork, data = wheel("triton_fork", "1.0", files={"triton/__init__.py": "ROCM = 'fork'"})
    (tmp_path / fork).write_bytes(data)
    site.add_by_hand(tmp_path / fork)
    (found,) = Inventory(folder.venv).audit(read_lock(folder.lock).packages | {"kernels": "01.0+rocm63"})
    assert "differ from its RECORD: triton/__init__.py" in found.message
