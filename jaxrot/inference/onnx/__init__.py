"""A model as a folder of ONNX graphs: writing it needs JAX, and predicting with it only onnxruntime."""
