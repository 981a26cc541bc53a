"""Commands: arguments in, formatting out."""
