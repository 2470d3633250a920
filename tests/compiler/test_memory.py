"""A compiler that the kernel kills is run again, alone."""

import pytest

from rocbuild.compiler.scheduler import ran_out_of_memory
from tests.compiler.bench import answer
from tests.toolchains import managed

pytestmark = pytest.mark.compiler

# The real compiler, behind a script that dies as the kernel's memory killer would have it.
WRAPPER = """#!/bin/sh
case "$*" in *big.cpp*)
    if [ {always} = 1 ] || mkdir killed 2>/dev/null; then kill -KILL $$; fi
    sleep 0.3; ls | grep running > company ;;
*)  touch running.$$; sleep 0.3 ;;
esac
"{compiler}" "$@"; status=$?
rm -f running.$$
exit $status
"""


def add_units(bench, *, always):
    wrapper = bench.root / "clang++"
    wrapper.write_text(WRAPPER.format(always=int(always), compiler=managed().compiler))
    wrapper.chmod(0o755)
    bench.unit("big.cpp", answer(5) + "// the longest, so the first\n" * 9, compiler=wrapper)
    for number in range(4):
        bench.unit(f"small{number}.cpp", answer(number), compiler=wrapper)


@pytest.mark.parametrize("plain", [False, True])
def test_a_killed_compiler_runs_again_with_no_other_beside_it(bench, plain):
    add_units(bench, always=False)
    bench.compile(plain=plain)
    assert bench.answer("big.cpp") == 5
    assert (bench.build / "company").read_text() == ""


def test_one_that_is_killed_alone_too_fails_for_memory(bench):
    add_units(bench, always=True)
    _, (failure,) = bench.try_compile()
    assert failure.unit.name == "big.cpp"
    assert ran_out_of_memory(failure.result)
