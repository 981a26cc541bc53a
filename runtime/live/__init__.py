"""The live interpreter and its server."""
