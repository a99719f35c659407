"""C SDK archives and debug symbol archives."""
