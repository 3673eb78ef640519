"""The labs' own experiments and programs, one module for each lab. They draw nothing.

An experiment's code is its key in the recordings: after changing one, record it again.
"""
