"""Figures and widgets. They draw results, and never measure."""
