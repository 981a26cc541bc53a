"""One module for each suite. It has a name, `SUITE`, and a `run` that takes the session and returns rows.

To add a suite, write such a module and list it in `signrt.bench.runner.SUITES`.
"""
