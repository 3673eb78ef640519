"""Assignments and their marks. The folders, the gradebook and the feedback are nbgrader's."""
