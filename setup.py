"""Builds the native engine. Everything else about the package is in pyproject.toml."""

import importlib.util
import itertools
import os
import platform
import subprocess
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCES, CUDA = Path("phylojax/_engine/native"), Path("phylojax/_engine/cuda")
FLAGS = ["-std=c++17", "-O2", "-g0", "-fvisibility=hidden", "-ffp-contract=fast", "-fno-wrapv"]
FLAGS += ["-fno-math-errno", "-ftree-vectorize"]
OLDEST_GPU = 70  # compute capability 7.0, the first with __grid_constant__
AVX2 = ["-mavx2", "-mfma"]
TARGETS: dict[str, list[str]] = {"baseline": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    TARGETS |= {
        "baseline": ["-O1"],  # compiles in half the time, and few processors still need it
        "avx2": AVX2,
        "avx512": [*AVX2, "-mavx512f", "-mavx512vl", "-mavx512dq", "-mavx512bw"],
    }


def xla_headers() -> str:
    jaxlib = importlib.util.find_spec("jaxlib")
    if jaxlib is None or jaxlib.origin is None:
        raise SystemExit("Building phylojax needs the headers of jaxlib: install jaxlib first.")
    return str(Path(jaxlib.origin).parent / "include")


def cuda_kernels() -> list[Extension]:
    """They are built only if asked for, and then must not fail in silence."""
    if os.environ.get("PHYLOJAX_CUDA", "0") in ("", "0"):
        return []
    name, headers = "phylojax._engine.cuda.kernel", sorted(map(str, CUDA.glob("*.h")))
    return [Extension(name, [str(CUDA / "device.cu")], depends=headers, py_limited_api=True)]


def gpu_targets() -> list[str]:
    """Code for each generation of GPU that both nvcc and the kernel support, and PTX for later."""
    if chosen := os.environ.get("PHYLOJAX_CUDA_ARCH"):
        return [f"-arch={chosen}"]
    listed = subprocess.check_output(["nvcc", "--list-gpu-arch"], text=True).split()
    known = sorted(int(name.removeprefix("compute_")) for name in listed)
    usable = (number for number in known if number >= OLDEST_GPU)
    firsts = [next(generation) for _, generation in itertools.groupby(usable, lambda x: x // 10)]
    targets = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in firsts]
    return [*targets, f"-gencode=arch=compute_{firsts[-1]},code=compute_{firsts[-1]}"]


class BuildKernels(build_ext):
    def build_extensions(self) -> None:
        self.parallel = os.cpu_count()  # as an option of setup, it would miss editable builds
        super().build_extensions()

    def build_extension(self, extension: Extension) -> None:
        if not str(extension.sources[0]).endswith(".cu"):
            return super().build_extension(extension)
        path = Path(self.get_ext_fullpath(extension.name))
        path.parent.mkdir(parents=True, exist_ok=True)
        flags = ["-std=c++17", "-O3", "-shared", "-Xcompiler=-fPIC", "-isystem", xla_headers()]
        subprocess.run(["nvcc", *flags, *gpu_targets(), *extension.sources, "-o", path], check=True)


setup(
    cmdclass={"build_ext": BuildKernels},
    ext_modules=cuda_kernels()
    + [
        Extension(
            f"phylojax._engine.native.kernel_{target}",
            sources=[str(SOURCES / f"{target}.cpp")],
            depends=sorted(map(str, SOURCES.glob("*.h"))),
            extra_compile_args=[*FLAGS, *flags, "-isystem", xla_headers()],
            language="c++",
            py_limited_api=True,  # loaded by ctypes, so one build serves every Python
            optional=True,  # without a compiler, the package runs on its JAX engine
        )
        for target, flags in TARGETS.items()
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
