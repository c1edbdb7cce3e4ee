"""`FastStep`, which runs a training update as fast as the device allows.

It adds bfloat16, CUDA graphs, compilation and several workers, and falls back where one of them
would change the update. Start with `fast_step.py`.
"""
