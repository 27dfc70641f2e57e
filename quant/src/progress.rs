//! How far the slow steps of a run have come.

use crate::Mode;

#[doc(hidden)]
#[derive(Debug, Clone, Copy)]
pub enum Progress {
    /// The rounding of 4-bit weights has passed `count` of a model's layers.
    Rounded { count: usize, of: usize },
    /// A search has come to `count` of the parts of a model whose noise it measures.
    Ranked { count: usize, of: usize },
    /// A search has given `mode` to `count` of its candidates, and measured the worst output. `None` is float32.
    Tried { count: usize, of: usize, mode: Option<Mode>, sqnr_db: f64 },
}
