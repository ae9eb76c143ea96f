import os

# The test workers share the cores, which idle OpenMP threads would otherwise spin on.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
