"""The built-in tasks. Each family has a folder, with its rules, its kernels and its picture."""
