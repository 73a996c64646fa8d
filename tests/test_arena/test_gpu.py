import importlib.util
import os
from pathlib import Path

import pytest
import torch

TESTS = Path(__file__).parent.parent
pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")


@pytest.mark.parametrize("interpret", ["1", "0"], ids=["interpreter", "gpu"])
def test_the_kernels(python, interpret):
    if interpret == "0" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    env = os.environ | {"TRITON_INTERPRET": interpret}
    report = python("-m", "pytest", "-q", TESTS / "gpu_cases.py", env=env).stdout
    assert " passed" in report.splitlines()[-1]


def test_every_kernel_compiles_for_sm_80_and_sm_90(python, tmp_path):
    env = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    built = set(python(TESTS / "compile_kernels.py", env=env).stdout.splitlines())
    kernels = ["_step", "plant", "descend", "backup", "conclude", "forward"]
    assert built == {f"{kernel} {arch}" for kernel in kernels for arch in (80, 90)}
