"""The keeper: a small program that builds and holds a fabric's network namespaces.

This package is internal. Its programs are run by path, and any release may change them.
"""
