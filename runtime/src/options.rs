//! The choices that a run is made under.

use std::fmt;
use std::num::NonZeroUsize;
use std::str::FromStr;

use crate::{Error, Result};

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
    /// In f32, as XNNPACK does.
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

/// An instruction set that this CPU has. A value exists only after detection, so it is the proof that kernels need.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Isa(IsaKind);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum IsaKind {
    Portable,
    /// With FMA and F16C.
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// AVX-512 F, BW, DQ, VL and VNNI, and all of `Avx2`.
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni,
    /// As on a Raspberry Pi 4.
    #[cfg(target_arch = "aarch64")]
    NeonNoDot,
    /// With the dot product extension.
    #[cfg(target_arch = "aarch64")]
    Neon,
}

impl Isa {
    /// The name of each instruction set that xconv has kernels for, on any CPU.
    #[doc(hidden)]
    pub const NAMES: [&'static str; 5] = ["portable", "avx2", "avx512-vnni", "neon-no-dot", "neon"];

    pub const PORTABLE: Self = Self(IsaKind::Portable);

    /// Those of this CPU, slowest first.
    pub fn available() -> Vec<Self> {
        let mut found = vec![Self::PORTABLE];
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            if has!("avx2") && has!("fma") && has!("f16c") {
                found.push(Self(IsaKind::Avx2));
                if has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl") && has!("avx512vnni") {
                    found.push(Self(IsaKind::Avx512Vnni));
                }
            }
        }
        #[cfg(target_arch = "aarch64")]
        {
            found.push(Self(IsaKind::NeonNoDot));
            if std::arch::is_aarch64_feature_detected!("dotprod") {
                found.push(Self(IsaKind::Neon));
            }
        }
        found
    }

    pub fn best() -> Self {
        Self::available().pop().unwrap_or(Self::PORTABLE)
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            IsaKind::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            IsaKind::Avx2 => "avx2",
            #[cfg(target_arch = "x86_64")]
            IsaKind::Avx512Vnni => "avx512-vnni",
            #[cfg(target_arch = "aarch64")]
            IsaKind::NeonNoDot => "neon-no-dot",
            #[cfg(target_arch = "aarch64")]
            IsaKind::Neon => "neon",
        }
    }

    pub(crate) fn kind(self) -> IsaKind {
        self.0
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Isa {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let available = Self::available();
        available.iter().copied().find(|isa| isa.name() == name).ok_or_else(|| {
            let names: Vec<&str> = available.iter().map(|isa| isa.name()).collect();
            Error::Unsupported(format!("this CPU has no instruction set `{name}`: use one of {}", names.join(", ")))
        })
    }
}
