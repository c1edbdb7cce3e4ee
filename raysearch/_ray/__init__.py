"""The Ray backend. No other package imports Ray.

Start with `backend.py`, which is the driver's side, and `worker.py`, which is a slot's. They talk
through `mailbox.py`. `adapters/` wraps Tune's searchers and schedulers, and `slurm/` gets nodes
from SLURM.
"""
