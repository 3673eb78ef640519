"""Checks a notebook: cell by cell in a running IPython, or a whole file. This loads IPython."""
