"""Where work runs: the hardware's profile, NumPy or JAX arrays, threads, compiling and meshes."""
