//! The sections that operations refer to by index: strings, names, attributes, types and properties.

use std::collections::BTreeMap;

use xconv_ir::{Result, invalid, require, unsupported};

use super::stream::Stream;

pub(super) const MAGIC: &[u8] = b"ML\xefR";

/// The version of the container in which each feature appeared.
pub(super) mod since {
    pub const DIALECT_VERSIONS: u64 = 1;
    pub const REGION_SECTIONS: u64 = 2;
    pub const USE_ORDERS: u64 = 3;
    pub const OPTIONAL_LOCATIONS: u64 = 4;
    pub const PROPERTIES: u64 = 5;
}

const NEWEST_VERSION: u64 = 6;

const STRINGS: u8 = 0;
const DIALECTS: u8 = 1;
const ENTRIES: u8 = 2;
const ENTRY_SIZES: u8 = 3;
const OPERATIONS: u8 = 4;
const PROPERTIES: u8 = 8;

/// An attribute or a type, not yet decoded.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub dialect: &'a str,
    /// The dialect's own encoding, as opposed to MLIR text.
    pub is_binary: bool,
    pub data: Stream<'a>,
}

pub(super) struct Tables<'a> {
    pub version: u64,
    pub strings: Vec<&'a [u8]>,
    /// The dialect and the name of each kind of operation.
    pub operators: Vec<(&'a str, &'a str)>,
    pub attributes: Vec<Entry<'a>>,
    pub types: Vec<Entry<'a>>,
    pub properties: Vec<Stream<'a>>,
    pub operations: Stream<'a>,
}

pub(super) fn look_up<T: Copy>(table: &[T], index: usize, what: &str) -> Result<T> {
    table.get(index).copied().ok_or_else(|| invalid!("there is no {what} number {index}"))
}

impl<'a> Tables<'a> {
    pub fn read(file: &'a [u8]) -> Result<Self> {
        let mut stream = Stream::new(file);
        require!(stream.take(MAGIC.len())?.rest() == MAGIC, "it does not begin with the format's four bytes");
        let version = stream.varint()?;
        if version > NEWEST_VERSION {
            return Err(unsupported!("its format has version {version}, and xconv reads up to {NEWEST_VERSION}"));
        }
        let _producer = stream.terminated()?;
        let mut sections = BTreeMap::new();
        while !stream.is_empty() {
            let (id, contents) = stream.section()?;
            require!(sections.insert(id, contents).is_none(), "section {id} appears twice");
        }
        let section = |id| sections.get(&id).copied().ok_or_else(|| invalid!("section {id} is missing"));
        let mut tables = Self {
            version,
            strings: strings(section(STRINGS)?)?,
            operators: Vec::new(),
            attributes: Vec::new(),
            types: Vec::new(),
            properties: section(PROPERTIES).map_or(Ok(Vec::new()), |mut stream| stream.list(Stream::blob))?,
            operations: section(OPERATIONS)?,
        };
        let dialects = tables.read_names(section(DIALECTS)?)?;
        tables.read_entries(&dialects, section(ENTRY_SIZES)?, section(ENTRIES)?)?;
        Ok(tables)
    }

    /// A name's index, with a flag in files of version `flagged_since` and later.
    fn name(&self, stream: &mut Stream<'a>, flagged_since: u64) -> Result<(&'a str, bool)> {
        const MAX_LENGTH: usize = 256;
        let (index, flag) = if self.version >= flagged_since { stream.flagged()? } else { (stream.index()?, false) };
        let name = Some(look_up(&self.strings, index, "string")?).filter(|name| name.len() <= MAX_LENGTH);
        let name = name.and_then(|name| str::from_utf8(name).ok());
        Ok((name.ok_or_else(|| invalid!("string {index} is not a name"))?, flag))
    }

    /// Fills `operators`, and returns the dialects.
    fn read_names(&mut self, mut stream: Stream<'a>) -> Result<Vec<&'a str>> {
        let dialects = stream.list(|stream| {
            let (name, has_version) = self.name(stream, since::DIALECT_VERSIONS)?;
            if has_version {
                stream.section()?;
            }
            Ok(name)
        })?;
        if self.version >= since::OPTIONAL_LOCATIONS {
            let _operator_count = stream.varint()?;
        }
        while !stream.is_empty() {
            let dialect = look_up(&dialects, stream.index()?, "dialect")?;
            let names = stream.list(|stream| self.name(stream, since::PROPERTIES))?;
            self.operators.extend(names.into_iter().map(|(name, _)| (dialect, name)));
        }
        Ok(dialects)
    }

    fn read_entries(&mut self, dialects: &[&'a str], mut sizes: Stream<'a>, mut data: Stream<'a>) -> Result<()> {
        let (attribute_count, type_count) = (sizes.index()?, sizes.index()?);
        while !sizes.is_empty() {
            let dialect = look_up(dialects, sizes.index()?, "dialect")?;
            self.attributes.extend(sizes.list(|sizes| {
                let (size, is_binary) = sizes.flagged()?;
                Ok(Entry { dialect, is_binary, data: data.take(size)? })
            })?);
        }
        let found = self.attributes.len();
        require!(found.checked_sub(attribute_count) == Some(type_count), "the attributes and types are miscounted");
        self.types = self.attributes.split_off(attribute_count);
        Ok(())
    }
}

/// The lengths come last string first, and count a closing zero.
fn strings(mut stream: Stream<'_>) -> Result<Vec<&[u8]>> {
    let lengths = stream.list(Stream::index)?;
    lengths.into_iter().rev().map(|length| Ok(&stream.take(length)?.rest()[..length.saturating_sub(1)])).collect()
}
