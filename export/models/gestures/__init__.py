"""The attention BiLSTM that names gestures."""
