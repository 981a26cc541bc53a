"""The three classifiers that come as Keras files."""
