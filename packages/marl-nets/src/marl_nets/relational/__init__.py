"""Layers for graphs with several relations, on dense tensors or on DGL."""
