"""Where frames come from: videos, folders of pictures, arrays and cameras."""
