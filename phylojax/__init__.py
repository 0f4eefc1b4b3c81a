"""Differentiable phylogenetics on JAX."""

import os as _os

import lazy_loader as _lazy_loader
import wrapt as _wrapt

__version__ = "0.1.0"

# The public names are listed in __init__.pyi. JAX is slow to import, so `phylojax --help` does not.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)

if "JAX_ENABLE_X64" not in _os.environ:
    _wrapt.register_post_import_hook(lambda jax: jax.config.update("jax_enable_x64", True), "jax")
