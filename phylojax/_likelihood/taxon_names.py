"""The names of a likelihood's taxa, held as arrays so that they are no part of a program's key."""

import functools
import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Integer, UInt, UInt8

from phylojax._data import taxa
from phylojax._data.alignment import Alignment, from_codes
from phylojax._engine import meshes
from phylojax._engine.contract import bucket
from phylojax._util.errors import InputError, is_traced

_BYTES_PER_NAME = 64  # names that are no longer on average all give one shape


@jax.tree_util.register_pytree_node_class
class TaxonNames:
    """The names as text, and to match them inside jit, their sorted hashes with their positions."""

    def __init__(self, text: UInt8[Array, " byte"], keys: UInt[Array, "2 tip"]) -> None:
        self.text, self.keys = text, keys

    @classmethod
    def of(cls, names: Sequence[str], mesh: Mesh | None) -> "TaxonNames":
        text = json.dumps(list(names)).encode()
        size = bucket(max(len(text), _BYTES_PER_NAME * len(names)), 1)
        keys = _keys(names)
        ranked = np.stack([np.sort(keys), np.argsort(keys).astype(keys.dtype)])
        arrays = np.frombuffer(text.ljust(size), np.uint8), ranked
        held = cls(*meshes.place(mesh, arrays, (-1, -1)))
        held.names = tuple(names)
        return held

    @classmethod
    def unknown(cls, tips: int) -> "TaxonNames":
        """For a padded likelihood, which is only scored inside jit."""
        return cls(*jax.device_put((np.zeros(0, np.uint8), np.zeros((2, tips), np.uint32))))

    def tree_flatten(self) -> Any:
        return (self.text, self.keys), None

    @classmethod
    def tree_unflatten(cls, _: None, arrays: Any) -> "TaxonNames":
        return cls(*arrays)

    def __len__(self) -> int:
        return self.keys.shape[-1]

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        if is_traced(self):
            raise InputError(
                "Inside jit, the taxa of a likelihood that is an argument are unknown, since its "
                "compiled code serves other taxa too. Close over the likelihood, or over its taxa."
            )
        return tuple(json.loads(np.asarray(self.text)[(0,) * (self.text.ndim - 1)].tobytes()))

    @property
    def or_numbers(self) -> tuple[str, ...]:
        """The names, or numbers for them where they are traced."""
        return tuple(f"tip {k}" for k in range(len(self))) if is_traced(self) else self.names

    def rows_in(self, names: Sequence[str]) -> tuple[Integer[Array, " tip"], Bool[Array, ""]]:
        """Inside jit: each tip's position among the names or -1, and whether every name met one."""
        keys = _keys(names)
        order, (own, tips) = np.argsort(keys), self.keys
        rows = jnp.asarray(order).at[jnp.searchsorted(keys[order], own)].get(mode="clip")
        rows = (
            jnp.zeros_like(rows).at[tips].set(jnp.where(jnp.asarray(keys)[rows] == own, rows, -1))
        )
        return rows, (jnp.bincount(rows + 1, length=len(names) + 1)[1:] == 1).all()

    def order_of(self, tips: Sequence[str]) -> tuple[Integer[Any, " tip"], Bool[Array, ""] | None]:
        """The position here of each of the tips. Inside jit, also whether the taxa are the same."""
        if not is_traced(self):
            return np.array(taxa.match(tips, self.names)), None
        if len(tips) != len(self):
            raise InputError(f"The taxa differ: there are {len(tips)} tips for {len(self)} taxa.")
        keys = _keys(tips)
        own, places = jnp.asarray(self.keys)[:, np.argsort(np.argsort(keys))]
        return places.astype(np.int32), (own == keys).all()


@jax.tree_util.register_pytree_node_class
class Unnamed:
    """An alignment that was drawn where the names are traced. It gets them as it leaves jit."""

    def __init__(self, numbered: Alignment, taxa: TaxonNames) -> None:
        self.numbered, self.taxa = numbered, taxa
        self.alphabet, self.codes = numbered.alphabet, numbered.codes

    @property
    def shape(self) -> tuple[int, ...]:
        return self.numbered.shape

    def tree_flatten(self) -> Any:
        return (self.numbered, self.taxa), None

    @classmethod
    def tree_unflatten(cls, _: None, fields: Any) -> "Unnamed | Alignment":
        numbered, taxa = fields
        if is_traced(taxa) or not eqx.is_array(getattr(taxa, "text", None)):
            return cls(numbered, taxa)
        return from_codes(taxa.names, numbered.alphabet, numbered.codes)


def _keys(names: Sequence[str]) -> UInt[np.ndarray, " name"]:
    """As in `taxa.match`, underscore and space are equal unless they alone tell two names apart."""
    loose = [name.replace(" ", "_") for name in names]
    counts = Counter(loose)
    texts = (x if counts[x] == 1 else name for name, x in zip(names, loose, strict=True))
    hashes = (hashlib.blake2b(x.encode(errors="surrogatepass"), digest_size=8) for x in texts)
    keys = np.frombuffer(b"".join(x.digest() for x in hashes), np.uint64)
    return keys.astype(jax.dtypes.canonicalize_dtype(np.uint64))
