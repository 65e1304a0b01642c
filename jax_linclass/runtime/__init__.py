"""Where work runs: the hardware's profile, NumPy or JAX arrays, loops, compiling and meshes."""
