//! The primitives of the format: prefix varints, blobs and sections.

use xconv_ir::{Result, invalid, require};

/// Reads a part of the file. Offsets count from the file's start, which is what sections are aligned to.
#[derive(Clone, Copy)]
pub(super) struct Stream<'a> {
    file: &'a [u8],
    at: usize,
    end: usize,
}

impl<'a> Stream<'a> {
    pub fn new(file: &'a [u8]) -> Self {
        Self { file, at: 0, end: file.len() }
    }

    pub fn offset(&self) -> usize {
        self.at
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.file[self.at..self.end]
    }

    pub fn is_empty(&self) -> bool {
        self.at == self.end
    }

    /// Splits off the next `length` bytes.
    pub fn take(&mut self, length: usize) -> Result<Self> {
        require!(length <= self.end - self.at, "the data at byte {} is cut short", self.at);
        self.at += length;
        Ok(Self { file: self.file, at: self.at - length, end: self.at })
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?.rest()[0])
    }

    /// The zeros at the bottom of the first byte count the bytes that follow it.
    pub fn varint(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let extra = first.trailing_zeros();
        let high_bytes = self.take(extra as usize)?.rest().iter().rfold(0, |high, &byte| high << 8 | u64::from(byte));
        Ok(if first == 0 { high_bytes } else { (high_bytes << 8 | u64::from(first)) >> (extra + 1) })
    }

    pub fn signed(&mut self) -> Result<i64> {
        let zigzag = self.varint()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub fn index(&mut self) -> Result<usize> {
        usize::try_from(self.varint()?).map_err(|_| invalid!("the number before byte {} is too large", self.at))
    }

    /// A number whose lowest bit is a flag.
    pub fn flagged(&mut self) -> Result<(usize, bool)> {
        self.index().map(|both| (both >> 1, both & 1 == 1))
    }

    /// A count, then that many items. Each item must take a byte at least, so the data bounds the count.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.index()?).map(|_| item(self)).collect()
    }

    /// A length, then that many bytes.
    pub fn blob(&mut self) -> Result<Self> {
        let length = self.index()?;
        self.take(length)
    }

    /// Bytes up to a zero, which is skipped.
    pub fn terminated(&mut self) -> Result<&'a [u8]> {
        let length = self.rest().iter().position(|&byte| byte == 0).unwrap_or(usize::MAX);
        let text = self.take(length)?.rest();
        self.byte().map(|_| text)
    }

    /// A section's identifier and contents.
    pub fn section(&mut self) -> Result<(u8, Self)> {
        const ALIGNED: u8 = 0x80;
        let (header, length) = (self.byte()?, self.index()?);
        if header & ALIGNED != 0 {
            let alignment = self.index()?;
            require!(alignment.is_power_of_two(), "a section is aligned to {alignment} bytes");
            self.take(self.at.wrapping_neg() % alignment)?;
        }
        Ok((header & !ALIGNED, self.take(length)?))
    }
}
