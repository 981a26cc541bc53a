"""`python -m tests.gpu_report`: every GPU test and benchmark, in one file that a user can send us."""
