"""Takes a checked release to Python indexes, NuGet feeds and static indexes."""
