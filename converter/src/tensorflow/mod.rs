//! TensorFlow's files: SavedModel, GraphDef and checkpoints.
