"""Where frames come from: videos, folders of pictures and arrays."""
