import os

# Tests run side by side, and their networks are far too small to gain from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# The first keeps Ray on loopback, on any system. It is read once, when Ray is imported, as Tianshou does.
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
