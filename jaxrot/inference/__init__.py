"""From a trained model and an image of any size to detections, and the files that hold them."""
