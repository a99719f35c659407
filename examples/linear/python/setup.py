import os
import runpy

from setuptools import Extension, setup

root = os.environ["LINEAR_ROOT"]
extension = Extension(
    "linear._ext",
    ["module.cpp"],
    include_dirs=[f"{root}/include"],
    library_dirs=[f"{root}/lib", f"{root}/lib64"],
    libraries=["linear"],
)
setup(
    name="linear",
    version=runpy.run_path("linear/version.py")["__version__"],
    description="Dot products on the processor and the GPU",
    license_expression="MIT",
    packages=["linear"],
    ext_modules=[extension],
    python_requires=">=3.10",
    extras_require={"test": ["pytest"]},
    entry_points={"console_scripts": ["linear-version=linear:main"]},
)
