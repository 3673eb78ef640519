"""Worksheets, an answer key, wall cards and slides, made from the notebooks and a recording.

Python gathers plain data, and the typst files in `templates` lay it out. No text of a notebook or
a recording is ever read as typst.
"""
