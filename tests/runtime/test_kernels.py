"""Each kernel computes what its primitive does."""

import pytest

from npuc.runtime.sources import C_ROOT, KERNELS, kernels_of, runtime_sources
from tests.runtime.cases import MAKERS, cases
from tests.runtime.harness import Job

each_maker = pytest.mark.parametrize("maker", MAKERS, ids=lambda maker: maker.__name__)


def test_every_primitive_has_a_kernel_and_cases():
    assert [name for name in KERNELS if not (C_ROOT / "kernels" / f"{name}.c").is_file()] == []
    covered = {name for maker in MAKERS for case in cases(maker) for name in kernels_of(case.program)}
    assert set(KERNELS) - covered == {"ethosu", "branch", "loop", "rows", "check_indices"}


def test_only_float_kernels_need_libm():
    assert {name for name in KERNELS if runtime_sources("", [name]).needs_libm} == {
        "math",
        "sample_grid",
        "detect",
        "spectrum",
    }


@each_maker
def test_under_the_sanitizers(harness, maker):
    answers = harness.run([Job.of(case.program, case.inputs) for case in cases(maker)])
    for case, answer in zip(cases(maker), answers, strict=True):
        assert answer.loaded == "OK", case.program.steps
        case.check(*answer.like(case.expected))


@each_maker
def test_optimized(c_machine, maker):
    for case in cases(maker):
        case.check(*c_machine(case.program).run(case.inputs))
