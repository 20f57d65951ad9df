"""What runs a `Theory` on the solvers: in `numbers`, in `matrices`, or `whole`, as a dense mixture."""
