"""A plain `pip install` or `uv pip install` of our wheels cannot swap ROCm torch for a CUDA one."""

from tests.deploy.standins import VERSION, engine_wheels


def test_upgrading_everything_keeps_rocm_torch(environment, tmp_path):
    environment.add_rocm_torch()
    eager = ["--upgrade-strategy=eager"] if environment.installer == "pip" else []
    result = environment.install_by_hand("--upgrade", *eager, *engine_wheels(tmp_path))
    assert result.ok, result.output
    facts = environment.facts()
    assert (facts.torch.kind, facts.distributions["engine"]) == ("rocm", VERSION)


def test_a_dependency_that_wants_another_torch_stops_the_install(environment, tmp_path):
    environment.add_rocm_torch()
    before = environment.files()
    result = environment.install_by_hand(*engine_wheels(tmp_path, "wants-new-torch"))
    assert not result.ok
    assert "torch==2.9.1+rocm6.3" in result.output
    assert environment.files() == before

    # The pin is what stops it.
    assert environment.install_by_hand(*engine_wheels(tmp_path, "wants-new-torch", torch="torch")).ok
    assert environment.facts().torch.kind == "cuda"


def test_the_cuda_torch_of_the_same_version_is_not_taken(environment, tmp_path):
    result = environment.install_by_hand(*engine_wheels(tmp_path))
    assert not result.ok
    assert "torch==2.9.1+rocm6.3" in result.output
    assert environment.facts().distributions == {}
