"""The checker: a stream sanitizer for CUDA programs that needs no GPU."""


def load_ipython_extension(shell: object) -> None:
    """`%load_ext streamsan` checks every later cell."""
    from streamsan.notebook import extension

    extension.load(shell)


def unload_ipython_extension(shell: object) -> None:
    from streamsan.notebook import extension

    extension.unload()
