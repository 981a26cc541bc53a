"""The back-end contract, its implementations and the choice between them."""
