"""The places where a program puts its metrics: its output, log files, TensorBoard and loggers.

Each source gives the records of `../records.py`. Start with `printed.py`.
"""
