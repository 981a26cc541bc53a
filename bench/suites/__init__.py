"""One module for each suite. It has a name, `SUITE`, and a `run` that takes the session and returns rows.

To add a suite, write such a module and list it in `signrt.bench.runner.SUITES`. For a bundle the session has no
baseline and PyTorch may be missing, so import what needs it only where `session.has_baseline`.
"""
