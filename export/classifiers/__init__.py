"""The four families that name signs: their files, their plain models and their graphs."""
