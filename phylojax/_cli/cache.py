"""JAX's cache of compiled code, which the commands keep between runs."""

import contextlib
import os
import re
import warnings
from pathlib import Path
from typing import Any

import jax

_FAULT = r"Error (?:reading|writing) persistent compilation cache entry for '([\w.-]+)'"


def keep_compiled_code() -> None:
    """Turn the cache on, unless JAX already has a folder for it or PHYLOJAX_CACHE is empty."""
    warnings.filterwarnings("always", _FAULT)
    with contextlib.suppress(OSError, RuntimeError):  # there may be no home, or no right to write
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = os.environ.get("PHYLOJAX_CACHE", str(home / "phylojax"))
        if folder and "JAX_COMPILATION_CACHE_DIR" not in os.environ:
            Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                jax.config.update("jax_compilation_cache_dir", folder)
                jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def remove_if_damaged(warning: Any) -> bool:
    """Whether this is JAX's warning of a damaged entry. If so, remove it for JAX to rewrite.

    The warning names only the function, so all the entries of that name are removed.
    """
    if not (fault := re.search(_FAULT, str(warning))):
        return False
    folder = Path(jax.config.jax_compilation_cache_dir)  # type: ignore[attr-defined]
    for entry in folder.glob(f"{fault[1]}-*"):
        with contextlib.suppress(OSError):
            entry.unlink()
    return True
