from types import SimpleNamespace

import pytest

from rocbuild.catalog.profiles import load_profile
from rocbuild.cli import summary


@pytest.mark.parametrize(("arguments", "is_named"), [("--api-key mine", True), ("--seed 1", False)])
def test_the_hint_names_a_profile_that_the_wheels_lack_part_of(tmp_path, capsys, arguments, is_named):
    file = tmp_path / "mine.toml"
    file.write_text(f"extends = 'vllm'\nserve.settings.x = {{ arguments = '{arguments}', reason = 'r' }}")
    facts = SimpleNamespace(request=SimpleNamespace(profile=str(file)))
    plan = SimpleNamespace(profile=load_profile(file), facts=facts)
    summary._show_install(SimpleNamespace(wheels=[tmp_path / "a.whl"], plan=plan))
    assert capsys.readouterr().out.endswith(f" --engine {file}\n") == is_named
