"""A nested search that drops what is clearly behind, and may blend what is left."""
