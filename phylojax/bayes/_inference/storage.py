"""The tree codec, under the names that dating imports."""

from phylojax._io.archive import decode_tree, encode_tree

tree_to_json, tree_from_json = encode_tree, decode_tree
