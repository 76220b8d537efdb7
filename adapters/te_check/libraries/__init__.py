"""The adapters that are built in. Each is a module of functions, as a user's is."""
