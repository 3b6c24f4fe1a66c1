"""Lets `python -m mrc_stack` stand in for `mrc`."""

from mrc_stack._cli import main

main()
