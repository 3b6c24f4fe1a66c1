"""Hands the C engine to setuptools; everything else about the package is in pyproject.toml."""

from setuptools import setup

setup(cffi_modules=["setup_native.py:ffi"])
