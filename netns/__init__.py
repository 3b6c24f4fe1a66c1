"""The keeper: a small program that builds and holds a fabric's network namespaces."""
