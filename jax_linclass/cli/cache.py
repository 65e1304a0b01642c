"""The cache of compiled programs. Whoever can write to it can run code, so it is private."""

import glob
import os
import re
import warnings
from pathlib import Path
from typing import Any

MOST_BYTES = 2**28
UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([\w.-]+)'")


def use_compilation_cache() -> None:
    """Without a folder that only this user can write to, there is simply no cache."""
    import jax

    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jax-linclass"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.lstat()
    except (OSError, RuntimeError):
        return
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o077):
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", MOST_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    show = warnings.showwarning

    def replace_damaged(message: Warning | str, *place: Any) -> None:
        """JAX warns of an entry that it cannot read, and then compiles but never overwrites it."""
        if not (found := UNREADABLE.match(str(message))):
            return show(message, *place)
        for entry in folder.glob(f"{glob.escape(found[1])}-*"):
            entry.unlink(missing_ok=True)

    warnings.filterwarnings("always", UNREADABLE.pattern)
    warnings.showwarning = replace_damaged  # type: ignore[assignment]
