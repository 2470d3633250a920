"""The grammar of schemas, against torch's own parser."""

import re
from random import Random

import pytest
import torch

from rocbuild.verify import verify
from rocbuild.verify.schemas import parses
from tests.fallbacks.releases import RELEASES, schemas_of
from tests.verify.support import only

pytestmark = pytest.mark.network


def torch_parses(schema):
    try:
        torch._C.parse_schema(schema, False)
    except (RuntimeError, ValueError, IndexError):
        return False
    return True


def test_every_schema_of_torch_and_of_the_engines_parses():
    own = [str(each).partition("::")[2] for each in torch._C._jit_get_all_schemas()]
    engines = [each for release in RELEASES for each in schemas_of(release, "**/torch_bindings.cpp").values()]
    sound = [each for each in (*own, *engines) if torch_parses(each)]
    assert len(sound) > 3000
    assert [each for each in sound if not parses(each)] == []


def test_a_schema_with_a_token_lost_or_added_gets_torchs_verdict():
    random = Random(0)
    schemas = [each for each in schemas_of(RELEASES[0]).values() if "(" in each and "=" not in each]
    verdicts = {}
    for _ in range(2000):
        tokens = re.findall(r"\w+|->|\S", random.choice(schemas))
        place = random.randrange(len(tokens))
        tokens[place : place + random.randrange(2)] = random.choice(
            [[], *([each] for each in "(),;?!["), ["Tensr"]]
        )
        verdicts[" ".join(tokens)] = torch_parses(" ".join(tokens))
    assert {*verdicts.values()} == {False, True}
    assert [schema for schema, verdict in verdicts.items() if parses(schema) != verdict] == []


@pytest.mark.compiler
def test_an_op_that_is_defined_twice(samples):
    assert (
        "defines _C::scale twice"
        in only(verify(samples.with_ops("_C::scale", "_C::scale")), "load-failed").message
    )
