"""`lablib.load_file`: a file to the GPU through a ring of pinned buffers."""
