"""Where the time goes: measured on the CPU or on a GPU, read from trtexec's files, or estimated."""
