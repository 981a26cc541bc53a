"""What a model is: its facts, its graphs' signatures and its family."""
