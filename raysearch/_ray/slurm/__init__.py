"""Runs a study's workers as SLURM jobs, each of which joins the driver's Ray as a node.

Start with `backend.py`. `autoscaler.py` decides when jobs are submitted and given back, `queue.py`
calls SLURM, `options.py` says what a job asks for, and `node.py` is what runs inside a job.
"""
