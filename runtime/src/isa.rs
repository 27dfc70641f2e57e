//! The instruction sets, and which of them this CPU has.

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;

use crate::{Error, Result, simd};

/// An instruction set that this CPU has. A value exists only after detection, so it is the proof that kernels need.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Isa(IsaKind);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum IsaKind {
    Portable,
    /// With FMA and F16C.
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// `Avx2`, with a dot product of bytes.
    #[cfg(target_arch = "x86_64")]
    AvxVnni,
    /// AVX-512 F, BW, DQ and VL, and all of `Avx2`.
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni,
    /// `Avx512Vnni`, with tiles of int8 that the system lets this process use.
    #[cfg(target_arch = "x86_64")]
    Amx,
    /// As on a Raspberry Pi 4.
    #[cfg(target_arch = "aarch64")]
    NeonBase,
    /// With the dot product extension.
    #[cfg(target_arch = "aarch64")]
    Neon,
    /// `Neon`, with the int8 matrix extension.
    #[cfg(target_arch = "aarch64")]
    NeonI8mm,
}

/// Those of this architecture and their names, slowest first.
const KINDS: &[(IsaKind, &str)] = &[
    (IsaKind::Portable, "portable"),
    #[cfg(target_arch = "x86_64")]
    (IsaKind::Avx2, "avx2"),
    #[cfg(target_arch = "x86_64")]
    (IsaKind::AvxVnni, "avx-vnni"),
    #[cfg(target_arch = "x86_64")]
    (IsaKind::Avx512, "avx512"),
    #[cfg(target_arch = "x86_64")]
    (IsaKind::Avx512Vnni, "avx512-vnni"),
    #[cfg(target_arch = "x86_64")]
    (IsaKind::Amx, "amx"),
    #[cfg(target_arch = "aarch64")]
    (IsaKind::NeonBase, "neon-base"),
    #[cfg(target_arch = "aarch64")]
    (IsaKind::Neon, "neon"),
    #[cfg(target_arch = "aarch64")]
    (IsaKind::NeonI8mm, "neon-i8mm"),
];

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Missing,
    /// The CPU claims it, but its sums were wrong.
    Faulty,
    Usable,
}

impl IsaKind {
    fn is_detected(self) -> bool {
        #[cfg(target_arch = "aarch64")]
        use std::arch::is_aarch64_feature_detected as has;
        #[cfg(target_arch = "x86_64")]
        use std::arch::is_x86_feature_detected as has;
        match self {
            Self::Portable => true,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => has!("avx2") && has!("fma") && has!("f16c"),
            #[cfg(target_arch = "x86_64")]
            Self::AvxVnni => Self::Avx2.is_detected() && has!("avxvnni"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => {
                Self::Avx2.is_detected() && has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl")
            }
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni => Self::Avx512.is_detected() && has!("avx512vnni"),
            #[cfg(target_arch = "x86_64")]
            Self::Amx => Self::Avx512Vnni.is_detected() && simd::request_amx(),
            #[cfg(target_arch = "aarch64")]
            Self::NeonBase => true,
            #[cfg(target_arch = "aarch64")]
            Self::Neon => has!("dotprod"),
            #[cfg(target_arch = "aarch64")]
            Self::NeonI8mm => Self::Neon.is_detected() && has!("i8mm"),
        }
    }

    /// It is found out once, and only for those that are asked for.
    fn status(self) -> Status {
        static KNOWN: [OnceLock<Status>; KINDS.len()] = [const { OnceLock::new() }; KINDS.len()];
        *KNOWN[self as usize].get_or_init(|| match self {
            Self::Portable => Status::Usable,
            _ if !self.is_detected() => Status::Missing,
            _ if !simd::multiplies_rightly(Isa(self)) => Status::Faulty,
            _ => Status::Usable,
        })
    }
}

impl Isa {
    /// The name of each instruction set that xconv has kernels for, on any CPU.
    #[doc(hidden)]
    pub const NAMES: [&'static str; 9] =
        ["portable", "avx2", "avx-vnni", "avx512", "avx512-vnni", "amx", "neon-base", "neon", "neon-i8mm"];

    pub const PORTABLE: Self = Self(IsaKind::Portable);

    fn usable() -> impl DoubleEndedIterator<Item = Self> {
        KINDS.iter().filter(|(kind, _)| kind.status() == Status::Usable).map(|&(kind, _)| Self(kind))
    }

    /// Those of this CPU, slowest first.
    pub fn available() -> Vec<Self> {
        Self::usable().collect()
    }

    pub fn best() -> Self {
        Self::usable().next_back().unwrap_or(Self::PORTABLE)
    }

    pub fn name(self) -> &'static str {
        KINDS[self.0 as usize].1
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
        let found = KINDS.iter().find(|(_, own)| *own == name).map(|&(kind, _)| (kind, kind.status()));
        let fault = match found {
            Some((kind, Status::Usable)) => return Ok(Self(kind)),
            Some((_, Status::Faulty)) => format!("the instruction set `{name}` gave wrong sums in its self-check"),
            Some((_, Status::Missing)) | None => format!("this CPU has no instruction set `{name}`"),
        };
        let names: Vec<&str> = Self::usable().map(Self::name).collect();
        Err(Error::Unsupported(format!("{fault}: use one of {}", names.join(", "))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The other tests would pass over an instruction set that fails its self-check.
    #[test]
    fn each_set_of_the_cpu_is_usable_by_its_name() {
        for (index, &(kind, name)) in KINDS.iter().enumerate() {
            assert!(kind as usize == index && Isa::NAMES.contains(&name));
            assert_eq!(name.parse().ok(), kind.is_detected().then_some(Isa(kind)), "{name}");
        }
    }
}
