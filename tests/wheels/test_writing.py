"""A wheel that is written again with another version and other requirements."""

from packaging.tags import parse_tag

from rocbuild.verify import verify
from rocbuild.wheels.distribution import Distribution
from rocbuild.wheels.writing import restated, write_wheel
from tests.store.support import write_tree


def test_a_requirement_that_does_not_parse_is_kept_for_verify_to_report(tmp_path):
    needs = "".join(f"Requires-Dist: {need}\n" for need in ("numpy>=1", "torch", "bad (>=1.0.*x)"))
    metadata = f"Metadata-Version: 2.1\nName: engine\nVersion: 1\n{needs}"
    write_tree(tmp_path / "tree", {"engine.py": "", "engine-1.dist-info/METADATA": metadata})

    stem, members = restated([tmp_path / "tree"], "1+rocm", lambda need: need.name == "torch", ["torch==2"])
    wheel = write_wheel(tmp_path, stem, parse_tag("py3-none-any"), members)

    assert Distribution.in_wheel(wheel).core["requires_dist"] == ["numpy>=1", "bad (>=1.0.*x)", "torch==2"]
    (damage,) = (each for each in verify(wheel).findings if each.kind == "wheel-damaged")
    assert "does not parse" in damage.message
