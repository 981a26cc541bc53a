"""The models that name one sign or gesture for a picture or a clip."""
