//! Reads MLIR text and portable StableHLO bytecode. Every form of a program gives the same nodes:
//!
//! - `stablehlo.*`, `mhlo.*` and `vhlo.*_vN` are named `hlo.*`, and calls `func.call`. Other names stay as written.
//! - A terminator becomes `Region::results`. A region's arguments are in block order.
//! - Attributes have the names of StableHLO's generic form. The fields of a dimension-numbers struct are attributes of
//!   the node itself, under VHLO's names.
//! - A list of integers is an `Attribute::List`, however it was stored; `padding` is a list of pairs. An enumeration's
//!   case is `Text`, and a symbol is a `Function`.
//! - On `hlo.*` nodes, defaults are absent: whatever is empty, false flags, unit strides and dilations, zero padding.
//!   So are the attributes that only steer a compiler, such as `precision_config`.
//! - Sharding hints and casts between dialects leave no node.
//! - A collective carries the module's `num_replicas` and `num_partitions`, where those are over one.

mod assemble;
mod bytecode;
mod canonical;
mod elements;
mod result_types;
#[cfg(test)]
mod tests;
mod text;
mod types;

pub(crate) use bytecode::{is_bytecode, read_bytecode};
pub(crate) use result_types::state_result_types;
pub(crate) use text::{parse_functions, parse_text};
pub(crate) use types::spelling;
use xconv_ir::{Result, require};

/// How deep regions, attributes and types may nest, counted together.
const MAX_DEPTH: usize = 64;

/// How many wrappers are opened in search of a location's name.
const LOCATION_STEPS: usize = 8;

/// Bounds the work that a file can ask for. Aliases and table entries may name each other, so a small file could
/// otherwise stand for an endless or an exponentially large one.
struct Limits {
    depth: usize,
    bytes_left: usize,
}

impl Limits {
    const EXPANSION: usize = 64;
    const ALLOWANCE: usize = 1 << 22;

    fn new(file_size: usize) -> Self {
        Self { depth: 0, bytes_left: file_size.saturating_mul(Self::EXPANSION).saturating_add(Self::ALLOWANCE) }
    }

    fn descend(&mut self) -> Result<()> {
        require!(self.depth < MAX_DEPTH, "regions, attributes or types nest more than {MAX_DEPTH} deep");
        self.depth += 1;
        Ok(())
    }

    fn ascend(&mut self) {
        self.depth -= 1;
    }

    /// Accounts for reading a shared definition once more.
    fn spend(&mut self, bytes: usize) -> Result<()> {
        require!(bytes <= self.bytes_left, "shared definitions expand to over {} times the file", Self::EXPANSION);
        self.bytes_left -= bytes;
        Ok(())
    }
}
