//! A FlexBuffers map of plain numbers, which is how custom operators state their options.
//!
//! A buffer ends in its root's offset, type and width. A map is the offset of its keys, their width and its length,
//! then its values, then a type byte for each. Offsets count backward from where they are stored.

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scalar {
    Int(i32),
    Float(f32),
    Bool(bool),
}

/// The upper six bits of a type byte. The lower two are the logarithm of a width.
const INT: u8 = 1;
const UNSIGNED: u8 = 2;
const FLOAT: u8 = 3;
const MAP: u8 = 9;
const BOOL: u8 = 26;

/// Every number that is written has this many bytes.
const WIDTH: usize = 4;

pub(crate) fn write_map(entries: &[(&str, Scalar)]) -> Vec<u8> {
    let type_byte = |kind: u8| kind << 2 | WIDTH.ilog2() as u8;
    let push = |bytes: &mut Vec<u8>, number: usize| bytes.extend((number as u32).to_le_bytes());
    let push_offset = |bytes: &mut Vec<u8>, target: usize| push(bytes, bytes.len() - target);
    let align = |bytes: &mut Vec<u8>| bytes.resize(bytes.len().next_multiple_of(WIDTH), 0);
    // Readers find a key by bisection.
    let mut entries = entries.to_vec();
    entries.sort_by_key(|&(key, _)| key);

    let mut bytes = Vec::new();
    let mut key_starts = Vec::new();
    for (key, _) in &entries {
        key_starts.push(bytes.len());
        bytes.extend(key.bytes().chain([0]));
    }
    align(&mut bytes);
    push(&mut bytes, entries.len());
    let keys = bytes.len();
    key_starts.into_iter().for_each(|start| push_offset(&mut bytes, start));

    push_offset(&mut bytes, keys);
    push(&mut bytes, WIDTH);
    push(&mut bytes, entries.len());
    let values = bytes.len();
    let mut types = Vec::new();
    for (_, value) in entries {
        let (kind, stored) = match value {
            Scalar::Int(number) => (INT, number.to_le_bytes()),
            Scalar::Float(number) => (FLOAT, number.to_le_bytes()),
            Scalar::Bool(flag) => (BOOL, u32::from(flag).to_le_bytes()),
        };
        bytes.extend(stored);
        types.push(type_byte(kind));
    }
    bytes.extend(types);

    align(&mut bytes);
    push_offset(&mut bytes, values);
    bytes.extend([type_byte(MAP), WIDTH as u8]);
    bytes
}

pub(crate) struct Map<'a> {
    bytes: &'a [u8],
    length: usize,
    keys: usize,
    key_width: usize,
    values: usize,
    width: usize,
}

impl<'a> Map<'a> {
    /// `None` unless the bytes hold a map.
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        let (before, &[root_type, root_width]) = bytes.split_last_chunk()?;
        let root_width = usize::from(root_width);
        let values = follow(bytes, before.len().checked_sub(root_width)?, root_width)?;
        let width = 1 << (root_type & 3);
        let header = values.checked_sub(3 * width).filter(|_| root_type >> 2 == MAP)?;
        let small =
            |at| unsigned(bytes, at, width).filter(|&size| size <= bytes.len() as u64).map(|size| size as usize);
        let keys = follow(bytes, header, width)?;
        Some(Self { bytes, length: small(header + 2 * width)?, keys, key_width: small(header + width)?, values, width })
    }

    /// The value of `key`, if it is a number or a truth value.
    pub fn number(&self, key: &str) -> Option<f64> {
        let has_key = |index: &usize| {
            let start = follow(self.bytes, self.keys + index * self.key_width, self.key_width);
            let rest = start.and_then(|start| self.bytes[start..].strip_prefix(key.as_bytes()));
            rest.is_some_and(|rest| rest.first() == Some(&0))
        };
        let index = (0..self.length).find(has_key)?;
        let bits = unsigned(self.bytes, self.values + index * self.width, self.width)?;
        let kind = self.bytes.get(self.values + self.length * self.width + index)? >> 2;
        let unused_bits = 64 - 8 * self.width;
        match (kind, self.width) {
            (INT, _) => Some(((bits << unused_bits).cast_signed() >> unused_bits) as f64),
            (UNSIGNED | BOOL, _) => Some(bits as f64),
            (FLOAT, 4) => Some(f32::from_bits(bits as u32).into()),
            (FLOAT, 8) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }
}

fn unsigned(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    let stored = bytes.get(at..)?.get(..width).filter(|_| matches!(width, 1 | 2 | 4 | 8))?;
    Some(stored.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
}

/// Where the offset at `at` points.
fn follow(bytes: &[u8], at: usize, width: usize) -> Option<usize> {
    at.checked_sub(unsigned(bytes, at, width)?.try_into().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_reads_back_and_damage_never_panics() {
        let bytes = write_map(&[("z", Scalar::Int(-3)), ("ab", Scalar::Float(0.5)), ("a", Scalar::Bool(true))]);
        let map = Map::new(&bytes).unwrap();
        assert_eq!(["a", "ab", "z", "b"].map(|key| map.number(key)), [Some(1.0), Some(0.5), Some(-3.0), None]);
        for (position, byte) in (0..bytes.len()).flat_map(|position| [0, 7, 255].map(|byte| (position, byte))) {
            let mut damaged = bytes.clone();
            damaged[position] = byte;
            assert_eq!(Map::new(&damaged).and_then(|map| map.number("missing")), None);
        }
    }
}
