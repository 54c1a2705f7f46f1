import os

# Tests run side by side, and their networks are far too small to gain from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")
