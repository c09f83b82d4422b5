"""The mangled names are those that a C++ compiler gives the functions beside them."""

import pytest

from tracemerge.clocksync.pairing.kernel_names import may_be_one_kernel

GEMM = "void ns::(anonymous namespace)::gemm<float, ns::Tile<128> >(float*, int)"
MANGLED = "_ZN2ns12_GLOBAL__N_14gemmIfNS_4TileILi128EEEEEvPT_i"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("saxpy", "saxpy.kd"),
        ("saxpy", "saxpy(float const*, float*, float) [clone .kd]"),
        ("saxpy(float const*, float*, float) (.kd)", "_Z5saxpyPKfPff.kd"),
        (GEMM, MANGLED),
        (GEMM, "gemm"),
        (GEMM, GEMM.replace("> >", ">>")),
        (GEMM, GEMM[:45]),
        (MANGLED, "gemm"),
        (MANGLED, GEMM[:45]),
        (MANGLED, f"{MANGLED}.kd"),
        ("triton_poi_fused_add_12", "triton_poi_f..."),
        ("Cijk_" + "A" * 80 + "_WGM8", "Cijk_" + "A" * 80),
        ("saxpy", "(unknown)"),
        ("saxpy", "kernel 12"),
    ],
)
def test_spellings_of_one_kernel(first, second):
    assert may_be_one_kernel(first, second) and may_be_one_kernel(second, first)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("saxpy", "other_gemm"),
        ("_Z5saxpyPKfPff", "axpy"),
        ("_Z5saxpyPKfPff", "_Z5daxpyPKdPdd"),
        ("triton_poi_fused_add_1", "triton_poi_fused_add_12"),
        ("gemm", "gemm_splitk(float*)"),
        (GEMM, GEMM.replace("128", "256")),
        (GEMM, "Tile"),
        (MANGLED, "void ns::gemv<float>(float*)"),
    ],
)
def test_other_kernels(first, second):
    assert not may_be_one_kernel(first, second) and not may_be_one_kernel(second, first)
