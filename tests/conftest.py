import gc
import os

# The tests already fill the cores, and a plot must not open a window.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["MPLBACKEND"] = "Agg"
os.environ.setdefault("SYMPY_CACHE_SIZE", "100000")  # many tests derive the same steps

from hypothesis import settings

gc.set_threshold(50_000)  # SymPy makes many small objects
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=25)
settings.register_profile("thorough", deadline=None, max_examples=500)
settings.load_profile("seeded")
