"""Letter accuracy on labelled data sets."""
