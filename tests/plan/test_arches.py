import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rocbuild.catalog.arches import gpu, known_gpus, parse_archs, product
from rocbuild.errors import InputError
from tests.toolchains import clang, managed


@pytest.mark.parametrize(
    ("typed", "archs"),
    [
        (["gfx906", "GFX906", "906", "MI50", "mi-50", "gfx 906", "AMD Instinct MI50 32GB"], "gfx906"),
        (
            ["7900xtx", "RX 7900 XTX", '"RX 7900 XTX"', "AMD Radeon RX 7900 XTX", "Radeon PRO W7900"],
            "gfx1100",
        ),
        (["90A", "MI250X"], "gfx90a"),
        (["Radeon VII", "Radeon Pro VII"], "gfx906"),
        (
            ["gfx908:sramecc+:xnack-", "GFX908:XNACK-:SRAMECC+", "MI100:sramecc+:xnack-"],
            "gfx908:sramecc+:xnack-",
        ),
        (
            ["gfx1100,gfx906", "906;1100;", " gfx906  gfx1100 gfx906", "RX 7900 XT MI50", "['906', '1100']"],
            "gfx906 gfx1100",
        ),
        (["gfx90a:xnack+ gfx90a:xnack-"], "gfx90a:xnack+ gfx90a:xnack-"),
        (["native", "NATIVE,942"], "gfx942"),
    ],
)
def test_archs_as_people_type_them(typed, archs):
    for text in typed:
        assert parse_archs([text], native=["gfx942"]) == tuple(archs.split()), text


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("gfx9006", "Did you mean gfx906"),
        ("gxf1100", "Did you mean gfx1100"),
        ("11000", "Did you mean gfx1100"),
        ("RX 7900 XTXX", "Did you mean RX 7900 XTX"),
        ("nativ", "Did you mean native"),
        ("sm_89", "not an AMD GPU"),
        ("9006", "Did you mean gfx906"),
        ("gfx803", "older than any GPU"),
        ("RX 580", "older than any GPU"),
        ("gfx11-generic", "a whole family"),
        ("gfx906 $(reboot)", "Unknown GPU"),
        ("gfx906:xnack", "not a feature setting"),
        ("gfx906:", "not a feature setting"),
        ("gfx1100:xnack-", "not a feature setting of gfx1100"),
        ("gfx906:xnack+:xnack-", "both on and off"),
        ("gfx906,gfx906:xnack-", "cannot be built together"),
        ("native", "none was found"),
        ("gfx906," * 1000, "longer than the limit"),
    ],
    ids=lambda value: value[:24],
)
def test_mistakes_are_named(typed, message):
    with pytest.raises(InputError, match=message):
        parse_archs([typed])


@settings(derandomize=True, database=None, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from([*"gfx906:+-,; \n\0é", "xnack", "gfx906", "MI50", "RX", "32GB"]), max_size=8))
def test_any_text_is_refused_or_read_to_a_fixed_point(pieces):
    try:
        archs = parse_archs(["".join(pieces)])
    except InputError:
        return
    assert parse_archs(archs) == archs


def test_every_product_names_its_own_arch():
    for entry in known_gpus().values():
        assert {parse_archs([name]) for name in entry.products} <= {(entry.name,)}


def test_a_products_memory():
    assert product("MI50").vram_gb == (16, 32)
    assert product("mi50 32GB").vram_gb == (32,)
    assert product("gfx906") is None


def test_a_new_card_needs_only_data(tmp_path, monkeypatch):
    (tmp_path / "arches.toml").write_text('[gfx1300]\nfamily = "next"\nwave = 32\nproducts = { "RX 1" = 48 }')
    monkeypatch.setenv("ROCBUILD_DATA_DIR", str(tmp_path))
    assert parse_archs(["rx 1"]) == ("gfx1300",)


@pytest.mark.compiler
@pytest.mark.parametrize(("rocm", "torch", "version"), [("6.3", "2.9.1", 19), ("7.2", "2.13.0", 22)])
def test_the_table_agrees_with_the_real_compilers(rocm, torch, version):
    toolchain = managed(rocm, torch)
    for name in known_gpus():
        target = ":".join([name, *(f"{feature}+" for feature in gpu(name).features)])
        options = ("--target=amdgcn-amd-amdhsa", f"-mcpu={target}", "-nogpulib", "-S", "-o-", "-xc", "-")
        result = clang("-###", *options, toolchain=toolchain)
        assert ("invalid target ID" not in result.output) == (gpu(name).clang <= version), result.output


def test_the_command_lists_and_looks_up(cli):
    assert [each["name"] for each in cli("arches", "--json").json["arches"]] == list(known_gpus())
    assert cli("arches", "RX", "7900", "XTX").out.splitlines()[1].startswith("gfx1100  RDNA 3")
