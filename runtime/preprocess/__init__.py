"""Pictures to a model's inputs: the crop, the motion prior and keypoints."""
