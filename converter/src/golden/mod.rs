//! Golden-file regression tests of a folder of models.
