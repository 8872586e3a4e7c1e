"""The Cython build. Metadata is in pyproject.toml."""

import os
from glob import glob

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

DIRECTIVES = {
    "language_level": 3,
    "annotation_typing": False,
    "auto_pickle": False,
    "boundscheck": False,
    "cdivision": True,
    "wraparound": False,
}
JOBS = len(os.sched_getaffinity(0))
HEADERS = glob("charmlike/runtime/platform/*.h")


def extension(source: str) -> Extension:
    return Extension(
        source.removesuffix(".pyx").replace("/", "."),
        [source],
        depends=HEADERS,
        include_dirs=["charmlike/runtime/platform", numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"), ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION")],
        extra_compile_args=["-O2", "-g0", "-fno-plt", *os.environ.get("CHARMLIKE_CFLAGS", "").split()],
    )


if __name__ == "__main__":
    # glob follows the links in charmlike/, which give the modules their installed names.
    sources = sorted(glob("charmlike/**/*.pyx", recursive=True))
    setup(
        ext_modules=cythonize(
            [extension(source) for source in sources],
            build_dir="build/cython",
            compiler_directives=DIRECTIVES,
            nthreads=JOBS,
        ),
        options={"build_ext": {"parallel": JOBS}},
    )
