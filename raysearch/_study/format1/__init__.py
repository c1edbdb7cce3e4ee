"""Opens what format 1 (release 0.1.0) stored, and gives it today's form as it is read.

Each module has one caller, where that part of a study is read. Start with `record.py`.
"""
