//! Dimensions, which may be open, and integers that are only partly known before a run.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

/// The size of one axis. Two dimensions compare equal when they are equal in every run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Dim {
    Fixed(usize),
    Open(OpenDim),
}

/// A known multiple of a size that only a run will tell. The factor keeps a flattened batch recognisable.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct OpenDim {
    pub symbol: u64,
    pub factor: usize,
}

impl Dim {
    /// An open size that is not known to equal any other. Symbols are only compared, never written.
    pub fn open() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self::Open(OpenDim { symbol: NEXT.fetch_add(1, Ordering::Relaxed), factor: 1 })
    }

    pub fn fixed(self) -> Option<usize> {
        match self {
            Self::Fixed(size) => Some(size),
            Self::Open(_) => None,
        }
    }

    pub fn is_open(self) -> bool {
        self.fixed().is_none()
    }

    /// Whether some run could make the two equal.
    pub fn may_equal(self, other: Self) -> bool {
        self.is_open() || other.is_open() || self == other
    }

    /// The product. It saturates, so that an absurd size meets a size limit instead of wrapping.
    #[must_use]
    pub fn times(self, other: Self) -> Self {
        match (self, other) {
            (Self::Fixed(a), Self::Fixed(b)) => Self::Fixed(a.saturating_mul(b)),
            (Self::Fixed(0), _) | (_, Self::Fixed(0)) => Self::Fixed(0),
            (Self::Open(open), Self::Fixed(by)) | (Self::Fixed(by), Self::Open(open)) => {
                open.factor.checked_mul(by).map_or_else(Self::open, |factor| Self::Open(OpenDim { factor, ..open }))
            }
            (Self::Open(_), Self::Open(_)) => Self::open(),
        }
    }

    pub fn product(dims: &[Self]) -> Self {
        dims.iter().fold(Self::Fixed(1), |product, &dim| product.times(dim))
    }

    /// The product of `above` over the product of `below`, if it is whole and its open sizes cancel to one or none.
    pub fn quotient(above: &[Self], below: &[Self]) -> Option<Self> {
        let split = |dims: &[Self]| {
            let mut symbols = Vec::new();
            let factor = dims.iter().try_fold(1usize, |product, dim| match *dim {
                Self::Fixed(size) => product.checked_mul(size),
                Self::Open(open) => {
                    symbols.push(open.symbol);
                    product.checked_mul(open.factor)
                }
            });
            factor.map(|factor| (factor, symbols))
        };
        let ((dividend, mut symbols), (divisor, cancelled)) = (split(above)?, split(below)?);
        for symbol in cancelled {
            symbols.swap_remove(symbols.iter().position(|&s| s == symbol)?);
        }
        let factor = (dividend.checked_rem(divisor)? == 0).then(|| dividend / divisor)?;
        match symbols[..] {
            [symbol] if factor > 0 => Some(Self::Open(OpenDim { symbol, factor })),
            _ => (symbols.is_empty() || factor == 0).then_some(Self::Fixed(factor)),
        }
    }
}

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        Self::Fixed(size)
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Open(_) => f.write_str("?"),
        }
    }
}

/// What is known of one element of a small integer tensor, such as a shape vector.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PartialInt {
    Known(i64),
    /// The size of an open dimension.
    Size(OpenDim),
    Unknown,
}

impl PartialInt {
    pub fn known(self) -> Option<i64> {
        match self {
            Self::Known(value) => Some(value),
            _ => None,
        }
    }

    /// The element as a dimension, or `None` if it is negative.
    pub fn to_dim(self) -> Option<Dim> {
        match self {
            Self::Known(value) => usize::try_from(value).ok().map(Dim::Fixed),
            Self::Size(open) => Some(Dim::Open(open)),
            Self::Unknown => Some(Dim::open()),
        }
    }
}

impl From<Dim> for PartialInt {
    fn from(dim: Dim) -> Self {
        match dim {
            Dim::Fixed(size) => i64::try_from(size).map_or(Self::Unknown, Self::Known),
            Dim::Open(open) => Self::Size(open),
        }
    }
}
