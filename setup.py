"""Builds the native engine. Everything else about the package is in pyproject.toml."""

import importlib.util
import os
import platform
from pathlib import Path

from setuptools import Extension, setup

SOURCES = Path("phylojax/_pruning/native")
FLAGS = ["-std=c++17", "-O3", "-g0", "-fvisibility=hidden", "-ffp-contract=fast", "-fno-wrapv"]
AVX2 = ["-mavx2", "-mfma"]
TARGETS: dict[str, list[str]] = {"baseline": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    TARGETS |= {
        "avx2": AVX2,
        "avx512": [*AVX2, "-mavx512f", "-mavx512vl", "-mavx512dq", "-mavx512bw"],
    }


def xla_headers() -> str:
    jaxlib = importlib.util.find_spec("jaxlib")
    if jaxlib is None or jaxlib.origin is None:
        raise SystemExit("Building phylojax needs the headers of jaxlib: install jaxlib first.")
    return str(Path(jaxlib.origin).parent / "include")


setup(
    ext_modules=[
        Extension(
            f"phylojax._pruning.native.kernel_{target}",
            sources=[str(SOURCES / f"{target}.cpp")],
            depends=sorted(map(str, SOURCES.glob("*.h"))),
            extra_compile_args=[*FLAGS, *flags, "-isystem", xla_headers()],
            language="c++",
            py_limited_api=True,  # loaded by ctypes, so one build serves every Python
            optional=True,  # without a compiler, the package runs on its JAX engine
        )
        for target, flags in TARGETS.items()
    ],
    options={
        "bdist_wheel": {"py_limited_api": "cp311"},
        "build_ext": {"parallel": os.cpu_count()},
    },
)
