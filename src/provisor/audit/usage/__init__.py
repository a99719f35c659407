"""How a package uses its own files: what its Python code imports and opens, and what it cannot work without."""
