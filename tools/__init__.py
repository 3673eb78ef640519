"""The maintainers' scripts. They run from a checkout, and are not in the wheel."""
