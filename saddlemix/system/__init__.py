"""Files, memory, progress and workers. It knows nothing of the product."""
