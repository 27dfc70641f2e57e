//! The choices that a run is made under.

use std::fmt;
use std::num::NonZeroUsize;
use std::str::FromStr;

use crate::{Error, Isa, Result};

/// How a model runs. The default is one thread, reference rounding and the best instruction set of this CPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    pub rounding: Rounding,
    pub isa: Isa,
    /// The threads of each interpreter, its caller included.
    pub threads: NonZeroUsize,
}

impl Options {
    #[must_use]
    pub fn with_rounding(self, rounding: Rounding) -> Self {
        Self { rounding, ..self }
    }

    #[must_use]
    pub fn with_isa(self, isa: Isa) -> Self {
        Self { isa, ..self }
    }

    #[must_use]
    pub fn with_threads(self, threads: NonZeroUsize) -> Self {
        Self { threads, ..self }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self { rounding: Rounding::default(), isa: Isa::best(), threads: NonZeroUsize::MIN }
    }
}

/// How integer accumulators are requantized. Each gives the same bytes on every instruction set and thread count.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rounding {
    /// In fixed point, equal to LiteRT's reference kernels bit for bit.
    #[default]
    Reference,
    /// In f32, as XNNPACK does. Dynamic-range convolutions round their inputs more finely, if they are pointwise, or
    /// not at all, if they are depthwise.
    Fast,
}

impl Rounding {
    #[doc(hidden)]
    pub const ALL: [Self; 2] = [Self::Reference, Self::Fast];

    pub fn name(self) -> &'static str {
        match self {
            Self::Reference => "reference",
            Self::Fast => "fast",
        }
    }
}

impl fmt::Display for Rounding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Rounding {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|rounding| rounding.name() == name);
        found.ok_or_else(|| Error::Unsupported(format!("no rounding is named `{name}`: use reference or fast")))
    }
}
