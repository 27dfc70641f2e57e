//! MLIR bytecode that holds VHLO: StableHLO's portable artifacts, from version 0.9.0 on.

mod entries;
mod stream;
mod tables;
mod vhlo;

use std::collections::HashMap;

use xconv_ir::{Bytes, Location, Result, invalid, require, unsupported};

use self::stream::Stream;
use self::tables::{MAGIC, Tables, look_up, since};
use super::assemble::{Assembler, Block, Operation};
use super::{Limits, canonical};
use crate::read::source::{Attribute, Attributes, Elements, Id, Module};

/// The bits that say which parts of an operation follow.
mod has {
    pub const ATTRIBUTES: u8 = 1;
    pub const RESULTS: u8 = 1 << 1;
    pub const OPERANDS: u8 = 1 << 2;
    pub const SUCCESSORS: u8 = 1 << 3;
    pub const REGIONS: u8 = 1 << 4;
    pub const USE_ORDERS: u8 = 1 << 5;
    pub const PROPERTIES: u8 = 1 << 6;
}

pub(crate) fn is_bytecode(file: &[u8]) -> bool {
    file.starts_with(MAGIC)
}

pub(crate) fn read_bytecode(file: Bytes) -> Result<Module> {
    read(&file).map_err(|error| error.at("cannot read the MLIR bytecode"))
}

fn read(file: &Bytes) -> Result<Module> {
    let tables = Tables::read(file)?;
    let unstable = |(dialect, _): &&(&str, &str)| matches!(*dialect, "stablehlo" | "mhlo" | "func" | "tf");
    if let Some((dialect, _)) = tables.operators.iter().find(unstable) {
        return Err(unsupported!(
            "it holds the `{dialect}` dialect, whose encoding changes between releases; \
             save it with StableHLO's `serialize_portable_artifact`, or as text"
        ));
    }
    let mut stream = tables.operations;
    let mut reader = Reader {
        file,
        tables,
        limits: Limits::new(file.len()),
        constants: HashMap::new(),
        scope: Vec::new(),
        assembler: Assembler::default(),
        operation_count: 0,
    };
    reader.block(&mut stream, 0)?;
    Ok(reader.assembler.finish())
}

struct Reader<'a> {
    file: &'a Bytes,
    tables: Tables<'a>,
    limits: Limits,
    constants: HashMap<usize, Elements>,
    /// The regions around the current operation, from the nearest isolated one inward.
    scope: Vec<Numbering>,
    assembler: Assembler,
    operation_count: usize,
}

/// A region's values are numbered in order, after all those of the regions around it.
struct Numbering {
    first: usize,
    count: usize,
    defined: Vec<Id>,
}

impl<'a> Reader<'a> {
    fn region(&mut self, stream: &mut Stream<'a>) -> Result<Block> {
        match stream.varint()? {
            0 => Ok(Block::default()),
            1 => {
                let value_count = stream.index()?;
                self.block(stream, value_count)
            }
            _ => Err(unsupported!("regions of several blocks are not supported")),
        }
    }

    fn block(&mut self, stream: &mut Stream<'a>, value_count: usize) -> Result<Block> {
        self.limits.descend()?;
        let first = self.scope.last().map_or(0, |outer| outer.first.saturating_add(outer.count));
        let mut block = Block::default();
        let (operation_count, has_arguments) = stream.flagged()?;
        let defined = if has_arguments { self.arguments(stream, &mut block)? } else { Vec::new() };
        let level = self.scope.len();
        self.scope.push(Numbering { first, count: value_count, defined });
        for _ in 0..operation_count {
            let results = self.operation(stream, &mut block)?;
            self.scope[level].defined.extend(results);
        }
        let found = self.scope.pop().map_or(0, |numbering| numbering.defined.len());
        require!(found == value_count, "a region defines {found} values, and announces {value_count}");
        self.limits.ascend();
        Ok(block)
    }

    fn arguments(&mut self, stream: &mut Stream<'a>, block: &mut Block) -> Result<Vec<Id>> {
        let version = self.tables.version;
        let ids = stream.list(|stream| {
            let (ty, has_location) =
                if version >= since::OPTIONAL_LOCATIONS { stream.flagged()? } else { (stream.index()?, true) };
            if has_location {
                stream.index()?;
            }
            let ty = self.ty(ty)?.into_type();
            Ok(self.assembler.add_argument(block, ty))
        })?;
        if version >= since::USE_ORDERS && stream.byte()? != 0 {
            skip_use_orders(stream, ids.len())?;
        }
        Ok(ids)
    }

    fn operation(&mut self, stream: &mut Stream<'a>, block: &mut Block) -> Result<Vec<Id>> {
        let (dialect, name) = look_up(&self.tables.operators, stream.index()?, "operator")?;
        let known = if dialect == "vhlo" { vhlo::operator(name) } else { None };
        let op = match &known {
            Some((bare, _)) => canonical::operator(&format!("vhlo.{bare}")),
            None => format!("{dialect}.{name}"),
        };
        let parts = stream.byte()?;
        require!(parts & has::SUCCESSORS == 0, "`{op}` branches between blocks");
        self.operation_count += 1;
        let place = self.location(stream.index()?)?.unwrap_or_else(|| format!("operation {}", self.operation_count));
        let mut operation = Operation { op, location: Location::new(&place), ..Operation::default() };
        if parts & has::ATTRIBUTES != 0 {
            let Attribute::Dictionary(attributes) = self.attribute(stream)? else {
                return Err(invalid!("the attributes of `{}` are not a dictionary", operation.op));
            };
            operation.attributes = attributes;
        }
        if parts & has::PROPERTIES != 0 {
            let stored = look_up(&self.tables.properties, stream.index()?, "list of properties")?;
            if let Some((_, names)) = known {
                operation.attributes.extend(self.properties(stored, &names)?);
            }
        }
        if parts & has::RESULTS != 0 {
            operation.result_types = stream.list(|stream| Ok(self.ty(stream.index()?)?.into_type()))?;
        }
        if parts & has::OPERANDS != 0 {
            operation.operands = stream.list(|stream| self.value(stream.index()?))?;
        }
        if parts & has::USE_ORDERS != 0 {
            skip_use_orders(stream, operation.result_types.len())?;
        }
        self.assembler.begin(&operation.op)?;
        if parts & has::REGIONS != 0 {
            operation.regions = self.regions(stream)?;
        }
        self.assembler.add(block, operation)
    }

    fn properties(&mut self, mut stored: Stream<'a>, names: &[&str]) -> Result<Attributes> {
        let named = names.iter().map(|&name| Ok((name.to_owned(), self.attribute(&mut stored)?)));
        let properties = named.collect::<Result<_>>()?;
        require!(stored.is_empty(), "an operation has more attributes than {names:?}");
        Ok(properties)
    }

    fn regions(&mut self, stream: &mut Stream<'a>) -> Result<Vec<Block>> {
        let (count, isolated) = stream.flagged()?;
        let outer = isolated.then(|| std::mem::take(&mut self.scope));
        let mut section;
        let stream = if isolated && self.tables.version >= since::REGION_SECTIONS {
            section = stream.section()?.1;
            &mut section
        } else {
            stream
        };
        let regions = (0..count).map(|_| self.region(stream)).collect();
        if let Some(outer) = outer {
            self.scope = outer;
        }
        regions
    }

    fn value(&self, number: usize) -> Result<Id> {
        let numbering = self.scope.iter().rfind(|numbering| numbering.first <= number);
        let id = numbering.and_then(|numbering| numbering.defined.get(number - numbering.first));
        id.copied().ok_or_else(|| invalid!("value {number} is used before it is defined"))
    }
}

/// The order of a value's uses matters only to MLIR's own passes.
fn skip_use_orders(stream: &mut Stream<'_>, value_count: usize) -> Result<()> {
    let several = value_count > 1;
    for _ in 0..if several { stream.index()? } else { 1 } {
        if several {
            stream.index()?;
        }
        (0..stream.flagged()?.0).try_for_each(|_| stream.varint().map(drop))?;
    }
    Ok(())
}
