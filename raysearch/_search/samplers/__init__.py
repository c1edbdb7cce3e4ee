"""The samplers, which propose the parameters of a new trial.

Start with `searcher.py`, which asks whichever sampler a space names. `sampler.py` is the default.
"""
