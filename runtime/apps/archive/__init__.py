"""Jobs of many files: finding inputs, resumable results, and spreading work over Ray."""
