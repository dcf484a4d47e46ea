"""`python -m xpc` is the `xpc` command."""

from xpc.cli import main

main()
