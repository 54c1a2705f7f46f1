"""The programs that are timed, each in a process of its own.

This folder is copied next to each process and run from there, so a peer's environment needs none of our
packages. That is why its files import each other by relative names.
"""
