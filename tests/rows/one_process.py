"""One of the two processes of `test_two_processes_with_their_own_rows`."""

import sys

import jax
import numpy as np

import jax_linclass as lc

if __name__ == "__main__":
    port, folder, number = sys.argv[1:]
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address,
        2,
        int(number),
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )
    from tests.rows.test_devices import X, Y, train  # it starts JAX, so it must come second

    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("data",))
    own = slice(120) if number == "0" else slice(120, None)
    result = lc.fit(X[own], Y[own], 0.01, mesh=mesh)
    state, _ = train(X[own], Y[own], mesh=mesh)
    np.savez(f"{folder}/{number}", *result.params, *state.params)
