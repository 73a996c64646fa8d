import json
import os
import re
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

TESTS = Path(__file__).parent.parent
KERNELS = {"_step", "play", "descend", "backup", "conclude", "forward"}
SHARED_BYTES = {80: 163 * 1024, 90: 227 * 1024}  # the most that one program may have
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Triton is for Linux")


@pytest.mark.slow
@pytest.mark.parametrize("interpret", ["1", "0"], ids=["interpreter", "gpu"])
def test_the_kernels(python, interpret):
    if interpret == "0" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    env = os.environ | {"TRITON_INTERPRET": interpret}
    chosen = ["-m", "not gpu"] if interpret == "1" else []
    report = python("-m", "pytest", "-q", *chosen, TESTS / "gpu_cases.py", env=env).stdout
    assert re.fullmatch(r"\d+ passed(, \d+ deselected)? in .*", report.splitlines()[-1]), report


@pytest.fixture
def compiled(python):
    """Returns the facts of each variant that some (size, width, depth, nodes, half) need."""

    def compile_kernels(arch, cases, *options):
        words = (",".join(map(str, case)) for case in cases)
        env = os.environ | {"TRITON_INTERPRET": "0"}
        printed = python(TESTS / "compile_kernels.py", arch, *options, *words, env=env).stdout
        return pd.DataFrame(map(json.loads, printed.splitlines()))

    return compile_kernels


@pytest.mark.slow
@pytest.mark.extended
def test_no_sum_lets_a_warps_threads_disagree_on_any_board(compiled):
    cases = [(size, 64, 2, nodes, 1) for size in range(2, 20) for nodes in (1, 30, 64, 128)]
    variants = compiled(90, [*cases, (7, 64, 2, 1024, 1), (19, 256, 0, 2, 1), (19, 24, 1, 2, 0)])
    assert set(variants.kernel) == KERNELS and variants.shared.max() <= SHARED_BYTES[90]
    assert variants[variants.fused > 0].empty
    assert len(variants) <= 70  # users wait for each to compile


@pytest.mark.slow
@pytest.mark.extended
def test_the_kernels_for_any_world_compile_with_no_such_sum(compiled):
    variants = compiled(90, [(0, n_actions, 0, 64, 0) for n_actions in (7, 65, 225, 4096)])
    assert set(variants.kernel) == {"descend", "backup", "conclude"}
    assert variants[variants.fused > 0].empty and variants.shared.max() <= SHARED_BYTES[80]


@pytest.mark.slow
@pytest.mark.extended
def test_the_check_finds_those_sums_when_fusing_is_allowed(compiled):
    variants = compiled(90, [(9, 64, 2, 2, 1)], "--fused")
    assert "descend" in set(variants.kernel[variants.fused > 0])


@pytest.mark.slow
@pytest.mark.extended
def test_every_kernel_compiles_for_sm_80_and_a_sweep_shares_its_variants(compiled):
    cases = [(size, 256, depth, 64, 1) for size in (9, 10, 11) for depth in (0, 1, 2, 16)]
    variants = compiled(80, cases)
    assert set(variants.kernel) == KERNELS and variants.shared.max() <= SHARED_BYTES[80]
    assert len(variants) == 8 and variants[variants.fused > 0].empty


@pytest.mark.slow
def test_the_runner_goes_on_past_a_failure_a_crash_and_a_hang(python, tmp_path):
    (tmp_path / "test_some.py").write_text(
        "import os, time\n"
        "def test_fails(): assert 1 == 2\n"
        "def test_crashes(): os._exit(3)\n"
        "def test_hangs(): time.sleep(100)\n"
        "def test_passes(): pass\n"
    )
    command = [TESTS / "run_gpu_cases.py", "--seconds", 1, "test_some.py"]
    done = python(*command, status=1, cwd=tmp_path)
    assert done.stdout.index("assert 1 == 2") < done.stdout.index("::test_crashes")
    assert "in test_hangs" in done.stderr and "test_passes PASSED" in done.stdout
    assert done.stdout.splitlines()[-1] == "1 passed, 3 failed"
