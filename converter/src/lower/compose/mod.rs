//! Operations that TensorFlow and HLO share, composed of core operators.
