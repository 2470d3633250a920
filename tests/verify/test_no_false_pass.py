"""A real build's wheel, damaged or mixed with others. None of it may pass."""

import json
import re
import zipfile
from pathlib import Path
from random import Random

import pytest

from rocbuild.base import process
from rocbuild.catalog.profiles import load_profile
from rocbuild.errors import InputError
from rocbuild.verify import verify
from rocbuild.wheels.python_index import PythonIndex
from tests.binary.samples import write_wheel
from tests.builds import Site
from tests.toolchains import managed
from tests.verify.damage import CALLER, DAMAGES, LIBRARY, PACKAGE, members_of, metadata, pack
from tests.verify.support import faults, only, profile, write

pytestmark = [pytest.mark.compiler, pytest.mark.network]

SEEDS = range(10)
DAMAGED, BROKEN = ("wheel-damaged", "error"), ("import-broken", "error")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site.create(tmp_path_factory.mktemp("site"))
    built = site.build()
    assert built.code == 0, built.err
    return site


@pytest.fixture
def members(site):
    return members_of(site.wheel())


@pytest.fixture
def check(site, tmp_path):
    def run(members, name=None, *, profile=site.profile, **packing):
        wheel = pack(tmp_path / (name or site.wheel().name), members, **packing)
        return verify(wheel, archs="gfx906", profile=profile)

    return run


def test_packing_it_again_harms_nothing(check, members):
    for report in (check(members), check(members, profile=None)):
        assert (report.ok, faults(report)) == (True, [])


@pytest.mark.parametrize("damage", DAMAGES, ids=lambda damage: damage.__name__)
def test_damage_fails_unless_it_has_a_reason_to_be_harmless(check, members, damage):
    failures = 0
    for seed in SEEDS:
        damaged = dict(members)
        harmless = damage(damaged, Random(seed))
        relist = seed % 4 > 0  # Against the old RECORD, no change is harmless.
        try:
            passed = check(damaged, relist=relist).ok
        except InputError:
            passed = False
        assert not passed or (relist and harmless), f"seed {seed}"
        failures += relist and not passed
    assert failures


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({PACKAGE: None}, f"lacks files that its RECORD lists: {PACKAGE}"),
        ({PACKAGE: b"#\n"}, f"differ from their hashes in its RECORD: {PACKAGE}"),
        ({"tiny_engine/notes.txt": b""}, "does not list: tiny_engine/notes.txt"),
    ],
)
def test_record_is_held_against_the_wheel(check, members, changes, said):
    changed = {name: data for name, data in (members | changes).items() if data is not None}
    assert said in only(check(changed, relist=False), "wheel-damaged").message


@pytest.mark.parametrize("text", [b"", b"one,column too few\n", b"a,crc=1,1\n"])
def test_a_record_that_says_nothing(check, members, text):
    assert DAMAGED in faults(check(members | {metadata(members, "RECORD"): text}, relist=False))


def test_a_pin_of_another_torch_than_it_was_built_for(check, members):
    name = metadata(members, "METADATA")
    pinned = members[name].replace(b"Requires-Dist: torch==2.", b"Requires-Dist: torch==1.")
    assert faults(check(members | {name: pinned})) == [("record-mismatch", "error")]


def test_two_files_for_one_place(check, members):
    assert faults(check(members, extra=[(CALLER, members[CALLER])])) == [DAMAGED]
    assert faults(check(members | {f"{CALLER}/notes.txt": b""})) == [DAMAGED]


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        (b"Requires-Dist: packaging", b"Requires-Dist: packaging >=>1", "wheel-damaged"),
        (b"Requires-Python: .*", b"Requires-Python: <3.9", "python-abi"),
        (b"Requires-Dist: torch==.*", b"Requires-Dist: torch<2", "version-conflict"),
    ],
)
def test_metadata_that_no_installer_can_satisfy(check, members, old, new, kind):
    name = metadata(members, "METADATA")
    assert faults(check(members | {name: re.sub(old, new, members[name])})) == [(kind, "error")]


def test_what_else_installers_refuse(check, members, site):
    info = metadata(members, "RECORD").partition("/")[0]
    for added in (f"{info}/entry_points.txt", f"{info.removesuffix('dist-info')}data/nowhere/file"):
        assert faults(check(members | {added: b"[console_scripts"})) == [DAMAGED]
    assert faults(check(members, site.wheel().name.replace("+", " "))) == [DAMAGED]


@pytest.fixture
def unpacked(site, active, samples):
    def install(installer):
        active.install(site.wheel())
        active.add_torch_for(active.site / LIBRARY, samples)
        (info,) = active.site.glob("*.dist-info")
        return write(info, {"INSTALLER": f"{installer}\n"})

    return install


@pytest.mark.parametrize(("installer", "ok"), [("debian", True), ("pip", False)])
def test_only_a_systems_package_may_have_no_record(site, active, unpacked, installer, ok):
    (unpacked(installer) / "RECORD").unlink()
    report = verify("tiny-engine", profile=site.profile)
    assert (report.ok, DAMAGED in faults(report), len(report.ops)) == (ok, not ok, 2)
    (active.site / CALLER).unlink()
    assert BROKEN in faults(verify("tiny-engine", profile=site.profile))


def test_an_install_that_was_stripped_and_shares_a_folder_of_tests(site, active, unpacked, members):
    with (unpacked("pip") / "RECORD").open("a") as record:
        record.write("tests/__init__.py,,\n")
    assert process.run([managed().compiler.with_name("llvm-strip"), active.site / LIBRARY], env={}).ok
    report = verify("tiny-engine", profile=site.profile)
    assert (report.ok, sum("RECORD" in each.message for each in report.findings)) == (True, 2)

    (active.site / LIBRARY).write_bytes(members[LIBRARY][:-100])
    assert DAMAGED in faults(verify("tiny-engine"))


@pytest.mark.parametrize("module", ["_C", "_custom_ops"])
def test_a_package_left_from_an_earlier_install_hides_a_module(site, active, unpacked, module):
    unpacked("pip")
    write(active.site, {f"tiny_engine/{module}/__init__.py": ""})
    assert BROKEN in faults(verify("tiny-engine", profile=site.profile))


@pytest.mark.parametrize("change", [Path.unlink, Path.touch, lambda path: path.write_text("#\n")])
def test_record_is_held_against_an_install(site, active, change):
    with zipfile.ZipFile(site.wheel()) as wheel:
        wheel.extractall(active.site)
    change(active.site / PACKAGE)
    for target in ("tiny-engine", active.site):
        assert (DAMAGED in faults(verify(target))) is (change is not Path.touch)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({CALLER: None}, "is imported by no Python file"),
        ({CALLER: b"# was: import tiny_engine._C\n"}, "is imported by no Python file"),
        ({CALLER: b"import tiny_engine._C\ndef f(:\n"}, "does not parse"),
        ({PACKAGE: b"raise ImportError\n"}, "always raises"),
        (
            {LIBRARY: None, "_C.abi3.so": LIBRARY},
            "imports tiny_engine._C, but that library lies at _C.abi3.so",
        ),
        ({PACKAGE: b"from ._custom_ops import (\n  soft_cap,  # kept\n  gone as other,\n)\n"}, "has no gone"),
    ],
)
def test_python_that_cannot_reach_the_ops(check, members, changes, said):
    changed = {
        name: members.get(data, data) for name, data in (members | changes).items() if data is not None
    }
    known = check(changed, profile=None)  # by the profile that the wheel carries
    del changed[metadata(changed, "rocbuild-profile.json")]
    unknown = check(changed, profile=None)
    assert BROKEN in faults(known)
    assert (unknown.ok, unknown.complete, faults(unknown)) == (False, False, [("unchecked", "warning")])
    assert all(any(said in each.message for each in report.findings) for report in (known, unknown))


@pytest.mark.parametrize(
    "text",
    [
        '"""An example:\n\nimport tiny_engine.gone\n"""\n',
        '"""It may\nraise an error.\n"""\n',
        "try:\n    import tiny_engine.gone\nexcept ImportError:\n    pass\n",
        "import absent_dependency\nfrom . import _custom_ops as ops, _C\n",
    ],
)
def test_python_that_only_looks_broken(check, members, text):
    assert (
        faults(check(members | {PACKAGE: text.encode(), "tiny_engine/template.py": b"{{ name }} (\n"})) == []
    )


def test_a_module_that_the_profile_names(check, members, site, tmp_path):
    text = f'extends = "{site.profile}"\nops.modules = "tiny_engine.server"'
    assert (
        "no module tiny_engine.server"
        in only(check(members, profile=profile(tmp_path, text)), BROKEN[0]).message
    )


def test_a_wrapper_that_was_cut_off(check, members):
    cut = {CALLER: b"import tiny_engine._C\n", "tiny_engine/layers.py": b"def f(x): ops.silu_and_mul(x)\n"}
    assert faults(check(members | cut)) == [BROKEN]


def test_a_required_op_that_python_no_longer_names(check, members, site, tmp_path):
    both = f'extends = "{site.profile}"\nops.required._C = ["_C::silu_and_mul", "_C::soft_cap"]'
    assert check(members, profile=profile(tmp_path, both)).ok
    cut = {CALLER: members[CALLER].partition(b"def soft_cap")[0]}
    report = check(members | cut, profile=profile(tmp_path, both))
    assert (report.complete, "soft_cap" in only(report, "unchecked").message) == (False, True)


@pytest.mark.parametrize(
    ("tag", "suffix", "ok"),
    [
        ("cp310-abi3-linux_x86_64", "cpython-38-x86_64-linux-gnu", False),
        ("cp310-abi3-linux_x86_64", "cpython-310-x86_64-linux-gnu", False),
        ("cp312-cp312-linux_x86_64", "cpython-311-x86_64-linux-gnu", False),
        ("cp312-cp312-linux_x86_64", "cpython-312-aarch64-linux-gnu", False),
        ("cp312-cp312-linux_x86_64", "cpython-312-x86_64-linux-gnu", True),
        ("cp310-abi3-win_amd64", "abi3", False),
        ("cp311-cp312-linux_x86_64", "abi3", False),
        ("pp310-pypy310_pp73-linux_x86_64", "abi3", False),
    ],
)
def test_the_tag_against_the_extension(check, members, site, tag, suffix, ok):
    members[f"tiny_engine/_C.{suffix}.so"] = members.pop(LIBRARY)
    report = check(members, "-".join([*site.wheel().name.split("-")[:2], f"{tag}.whl"]))
    assert faults(report) == ([] if ok else [("python-abi", "error")])


@pytest.mark.parametrize(
    ("requirement", "ok"),
    [
        ("Demo_Kernels==0.9.1", False),
        ("demo-kernels==0.10.0+other", False),
        ("demo-kernels<0.10\nRequires-Dist: demo-kernels", False),
        ("torch==2.9.0", False),
        ("torch==2.9.1+rocm6.4", False),
        ("torch>=2.10", False),
        ("torch==2.9.1", True),
        ("torch==2.9.*", True),
        ("demo-kernels>=0.10,<0.11", True),
        ("demo-kernels==0.9.1; extra == 'old'", True),
    ],
)
def test_wheels_that_do_not_belong_together(samples, tmp_path, requirement, ok):
    kernels = write_wheel(tmp_path, {"kernels/_C.so": samples.bare()}, "demo_kernels", "0.10.0+rocm")
    pinned = members_of(kernels)
    pinned[metadata(pinned, "METADATA")] += b"Requires-Dist: torch==2.9.1+rocm6.3\n"
    pack(kernels, pinned)
    engine = members_of(path := write_wheel(tmp_path, {"demo/__init__.py": ""}))
    engine[metadata(engine, "METADATA")] += f"Requires-Dist: {requirement}\n".encode()
    assert faults(verify([kernels, pack(path, engine)])) == ([] if ok else [("version-conflict", "error")])


def test_wheels_for_different_pythons(tmp_path):
    wheels = [write_wheel(tmp_path, {f"{name}.py": ""}, name) for name in ("one", "other")]
    named = [
        wheel.rename(wheel.with_name(wheel.name.replace("py3-none", tag)))
        for wheel, tag in zip(wheels, ("cp311-cp311", "cp312-abi3"), strict=True)
    ]
    assert "together with" in only(verify(named), "python-abi").message


def test_a_syntax_error_after_a_megabyte_of_sound_modules(check, members):
    modules = {f"tiny_engine/m{number}.py": b"x = '%s'\n" % (b"." * 400_000) for number in range(3)}
    imports = b"".join(b"import tiny_engine.%s\n" % name for name in (b"m0", b"m1", b"m2", b"last"))
    changed = members | modules | {PACKAGE: imports}
    assert check(changed | {"tiny_engine/last.py": b"x = 1\n"}).ok
    assert (
        only(check(changed | {"tiny_engine/last.py": b"x = = 1\n"}), BROKEN[0]).file == "tiny_engine/last.py"
    )


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        (b"\x7fELF\x02\x01\x01\x40\x03", b"\x7fELF\x02\x01\x01\x40\x09", "incomplete"),
        (b".wavefront_size\x40", b".wavefront_size\x20", "kernel-descriptor"),
        (b"libtorch_cpu.so", b"libtorch_cpy.so", "library-missing"),
        (b"libc10.so", b"libzzz.so", "library-missing"),
        (b"(Tensor! logits, float cap)", b"(Tensor! logits; float cap)", "load-failed"),
        (b"(Tensor! logits, float cap)", b"(Tensor! logits, flaot cap)", "load-failed"),
    ],
)
def test_a_library_that_would_not_load_or_launch(check, members, old, new, kind):
    assert old in members[LIBRARY]
    assert (kind, "error") in faults(check(members | {LIBRARY: members[LIBRARY].replace(old, new)}))


def test_a_record_that_calls_a_required_op_absent(check, members):
    name = next(each for each in members if each.endswith("/rocbuild.json"))

    def claiming(**claims):
        record = json.loads(members[name]) | {"absent_ops": ["_C::silu_and_mul"], **claims}
        return faults(check(members | {name: json.dumps(record).encode()}))

    def for_a_model(op):
        return {"partial": True, "for_models": {"models": ["m"], "ops": [op], "dtypes": ["float16"]}}

    assert claiming() == claiming(**for_a_model("_C::silu_*")) == [("op-missing", "error")]
    assert claiming(**for_a_model("_C::soft_cap")) == []


def test_an_installed_engine_goes_by_the_name_that_built_it(site, active):
    active.install(site.wheel())
    for name in ("tiny-engine", site.profile, str(site.profile), load_profile(site.profile).name):
        assert len(verify(name).ops) == 2
    assert verify(site.profile).engine == load_profile(site.profile).name


def test_ten_times_the_input_is_searched_at_most_ten_times_as_often(check, members, monkeypatch):
    def bytes_searched(copies):
        packages = {
            name.replace("tiny_engine/", f"copy{number}/"): data
            for number in range(1, copies)
            for name, data in members.items()
            if name.startswith("tiny_engine/")
        }
        sizes = []
        monkeypatch.setattr(
            PythonIndex, "text", lambda *given: sizes.append(len(found := text(*given))) or found
        )
        check(members | packages)
        return sum(sizes)

    text = PythonIndex.text
    assert 0 < bytes_searched(10) <= 10 * bytes_searched(1)
