//! The custom forms. Most are operands and `keyword = value` items, which one loop and a table read.

use super::{At, Failure, Parsed, Parser};
use crate::read::mlir::assemble::{Block, Operation};
use crate::read::mlir::canonical;
use crate::read::source::{Attribute, Type};

/// The attribute that a keyword stands for, by operator, where the two differ.
const KEYWORDS: [(&str, &str, &str); 25] = [
    ("hlo.broadcast", "sizes", "broadcast_sizes"),
    ("hlo.broadcast_in_dim", "dims", "broadcast_dimensions"),
    ("hlo.concatenate", "dim", "dimension"),
    ("hlo.convolution", "lhs_dilate", "lhs_dilation"),
    ("hlo.convolution", "pad", "padding"),
    ("hlo.convolution", "reverse", "window_reversal"),
    ("hlo.convolution", "rhs_dilate", "rhs_dilation"),
    ("hlo.convolution", "stride", "window_strides"),
    ("hlo.dynamic_broadcast_in_dim", "dims", "broadcast_dimensions"),
    ("hlo.dynamic_iota", "dim", "iota_dimension"),
    ("hlo.dynamic_slice", "sizes", "slice_sizes"),
    ("hlo.einsum", "config", "einsum_config"),
    ("hlo.fft", "length", "fft_length"),
    ("hlo.fft", "type", "fft_type"),
    ("hlo.get_dimension_size", "dim", "dimension"),
    ("hlo.iota", "dim", "iota_dimension"),
    ("hlo.pad", "high", "edge_padding_high"),
    ("hlo.pad", "interior", "interior_padding"),
    ("hlo.pad", "low", "edge_padding_low"),
    ("hlo.reverse", "dims", "dimensions"),
    ("hlo.rng", "distribution", "rng_distribution"),
    ("hlo.rng_bit_generator", "algorithm", "rng_algorithm"),
    ("hlo.set_dimension_size", "dim", "dimension"),
    ("hlo.transpose", "dims", "permutation"),
    ("hlo.unary_einsum", "config", "einsum_config"),
];

/// Keywords that are their attribute's name.
const PLAIN_KEYWORDS: [&str; 6] = ["allowed_direction", "group_id", "is_stable", "k", "largest", "lower"];

impl Operation {
    fn set(&mut self, name: &str, value: Attribute) {
        self.attributes.insert(name.to_owned(), value);
    }
}

impl Parser<'_> {
    /// Reads what follows the name of an operation that has `result_count` results and began at `start`.
    pub(super) fn custom_form(&mut self, operation: &mut Operation, result_count: usize, start: usize) -> Parsed<()> {
        let op = operation.op.clone();
        match op.as_str() {
            "builtin.module" => self.module(operation),
            "func.func" => self.function(operation),
            "func.return" | "hlo.return" => self.terminator(operation),
            "func.call" => self.call(operation, "callee", Attribute::Function),
            "hlo.custom_call" => self.call(operation, "call_target_name", Attribute::Text),
            "hlo.constant" | "chlo.constant" | "arith.constant" => self.constant(operation),
            "hlo.reduce" => self.reduce(operation),
            "hlo.while" => self.while_loop(operation),
            "sdy.mesh" => self.mesh(),
            _ => self.items_and_types(operation, result_count).map_err(|failure| {
                if op.starts_with("hlo.") || op.starts_with("chlo.") {
                    return failure;
                }
                let name = self.text[start..].split([' ', '(', '\n', '\r']).next().unwrap_or_default();
                Failure::new(start, format!("`{name}` is not an operation whose custom form xconv reads"))
            }),
        }
    }

    fn module(&mut self, operation: &mut Operation) -> Parsed<()> {
        if self.sees("@") {
            self.symbol()?;
        }
        self.keyword_attributes(operation)?;
        self.region(Vec::new()).map(drop)
    }

    fn keyword_attributes(&mut self, operation: &mut Operation) -> Parsed<()> {
        if self.eat_word("attributes") { self.extend_attributes(&mut operation.attributes) } else { Ok(()) }
    }

    /// `private @name(arguments) -> results attributes {...} { body }`
    fn function(&mut self, operation: &mut Operation) -> Parsed<()> {
        if let Some(visibility) = self.word() {
            operation.set("sym_visibility", Attribute::Text(visibility.to_owned()));
        }
        let start = self.here();
        operation.set("sym_name", Attribute::Text(self.symbol()?));
        // A declaration lists types alone.
        let arguments = self.list("()", |parser| match parser.sees("%") {
            true => parser.argument().map(Some),
            false => parser.value_type().and_then(|_| parser.optional_dictionary()).map(|_| None),
        })?;
        let declared = if self.eat("->") { self.result_types()?.len() } else { 0 };
        self.keyword_attributes(operation)?;
        if self.sees("{") && !self.sees("{-#") {
            let body = self.region(arguments.into_iter().flatten().collect())?;
            if let Some(returned) = body.result_count().filter(|&returned| returned != declared) {
                let cause = format!("the function declares {declared} results, but returns {returned}");
                return Err(Failure::new(start, cause));
            }
            operation.regions.push(body);
        }
        Ok(())
    }

    fn terminator(&mut self, operation: &mut Operation) -> Parsed<()> {
        self.optional_dictionary()?;
        if self.sees("%") {
            operation.operands = self.several(Self::operand)?;
            self.optional_dictionary()?;
            self.expect(":")?;
            self.several(Self::value_type)?;
        }
        Ok(())
    }

    /// `@target(operands) {attributes} : type`
    fn call(&mut self, operation: &mut Operation, name: &str, kind: fn(String) -> Attribute) -> Parsed<()> {
        operation.set(name, kind(self.symbol()?));
        self.generic_form(operation)
    }

    /// `{attributes} dense<...> : type`. One whose type is not its value's is written much as the generic form.
    fn constant(&mut self, operation: &mut Operation) -> Parsed<()> {
        if self.sees("(") {
            return self.generic_form(operation);
        }
        self.extend_attributes(&mut operation.attributes)?;
        let (value, ty) = self.constant_value()?;
        operation.set("value", value);
        operation.result_types.push(ty);
        Ok(())
    }

    fn constant_value(&mut self) -> Parsed<(Attribute, Type)> {
        if self.eat_word("dense") {
            self.dense()
        } else if self.eat_word("dense_resource") {
            self.dense_resource()
        } else if self.sees("#") {
            let alias = self.name("#")?;
            self.expand(alias, Self::constant_value)
        } else {
            Err(self.expected("`dense<...>` or `dense_resource<...>`"))
        }
    }

    /// `(%x init: %start), ... [applies op] across dimensions = [...] : type [reducer(pair)(pair) { body }]`
    fn reduce(&mut self, operation: &mut Operation) -> Parsed<()> {
        let pairs = self.several(|parser| {
            parser.expect("(")?;
            let input = parser.operand()?;
            parser.expect("init")?;
            parser.expect(":")?;
            let start = parser.operand()?;
            parser.expect(")")?;
            Ok((input, start))
        })?;
        operation.operands = in_block_order(pairs);
        let applied = if self.eat_word("applies") { Some(self.key()?) } else { None };
        ["across", "dimensions", "="].into_iter().try_for_each(|token| self.expect(token))?;
        operation.set("dimensions", self.item_value()?);
        self.extend_attributes(&mut operation.attributes)?;
        self.expect(":")?;
        self.signature(operation)?;
        let body = match applied {
            Some(op) => self.applied_reducer(&op, &operation.result_types)?,
            None => self.reducer()?,
        };
        operation.regions.push(body);
        Ok(())
    }

    /// Each pair is an accumulator and an element, where the block has all accumulators first.
    fn reducer(&mut self) -> Parsed<Block> {
        self.expect("reducer")?;
        let mut pairs = Vec::new();
        while self.eat("(") {
            let accumulator = self.argument()?;
            self.expect(",")?;
            pairs.push((accumulator, self.argument()?));
            self.expect(")")?;
        }
        self.region(in_block_order(pairs))
    }

    /// The region that `applies op` is short for.
    fn applied_reducer(&mut self, op: &str, result_types: &[Type]) -> Parsed<Block> {
        let [result] = result_types else { return Err(Failure::new(self.at, "`applies` reduces a single operand")) };
        let scalar = Type { element: result.element.clone(), shape: Some(Vec::new()) };
        let mut block = Block::default();
        let operands = [scalar.clone(), scalar.clone()].map(|ty| self.assembler.add_argument(&mut block, ty)).to_vec();
        let location = xconv_ir::Location::new(&self.place());
        let op = canonical::operator(op);
        let applied = Operation { op, operands, result_types: vec![scalar], location, ..Operation::default() };
        let operands = self.assembler.add(&mut block, applied).at(self.at)?;
        let terminator = Operation { op: "hlo.return".to_owned(), operands, ..Operation::default() };
        self.assembler.add(&mut block, terminator).at(self.at)?;
        Ok(block)
    }

    /// `(%name = %start, ...) : types attributes {...} cond { ... } do { ... }`
    fn while_loop(&mut self, operation: &mut Operation) -> Parsed<()> {
        let carried = self.list("()", |parser| {
            let name = parser.new_name()?;
            parser.expect("=")?;
            Ok((name, parser.operand()?))
        })?;
        let start = self.here();
        let types = if self.eat(":") { self.several(Self::value_type)? } else { Vec::new() };
        if types.len() != carried.len() {
            return Err(Failure::new(start, format!("there are {} types for {} operands", types.len(), carried.len())));
        }
        self.keyword_attributes(operation)?;
        for keyword in ["cond", "do"] {
            self.expect(keyword)?;
            let arguments = carried.iter().map(|&(name, _)| name).zip(types.iter().cloned()).collect();
            operation.regions.push(self.region(arguments)?);
        }
        operation.operands = carried.into_iter().map(|(_, id)| id).collect();
        operation.result_types = types;
        Ok(())
    }

    /// `@name = <axes> {attributes}`
    fn mesh(&mut self) -> Parsed<()> {
        self.symbol()?;
        self.expect("=")?;
        self.skip_brackets()?;
        self.optional_dictionary().map(drop)
    }

    fn items_and_types(&mut self, operation: &mut Operation, result_count: usize) -> Parsed<()> {
        while !self.eat(":") {
            if !self.eat(",") {
                self.item(operation)?;
            }
        }
        if self.sees("(") {
            return self.signature(operation);
        }
        let mut types = self.several(Self::value_type)?;
        // Without an arrow, the results' types come last: `select` states its condition's ahead of them.
        operation.result_types = match self.eat("->") || self.eat_word("to") {
            true => self.result_types()?,
            false => types.split_off(types.len().saturating_sub(result_count.max(1))),
        };
        Ok(())
    }

    fn item(&mut self, operation: &mut Operation) -> Parsed<()> {
        match (self.peek(), operation.op.as_str()) {
            (Some(b'%'), _) => operation.operands.push(self.operand()?),
            (Some(b'{'), _) => self.extend_attributes(&mut operation.attributes)?,
            (Some(b'"'), "hlo.composite") => operation.set("name", Attribute::Text(self.key()?)),
            (Some(b'('), "hlo.composite") => operation.regions = self.list("()", |parser| parser.region(Vec::new()))?,
            (Some(b'('), _) => drop(self.nested(|parser| parser.list("()", |parser| parser.item(operation)))?),
            (Some(b'['), "hlo.slice") => self.slice_ranges(operation)?,
            (Some(b'['), "hlo.get_tuple_element") => {
                self.expect("[")?;
                operation.set("index", Attribute::Int(self.integer()?));
                self.expect("]")?;
            }
            (Some(b'<'), op) if op.starts_with("sdy.") => self.skip_brackets()?,
            _ => self.keyword_item(operation)?,
        }
        Ok(())
    }

    fn keyword_item(&mut self, operation: &mut Operation) -> Parsed<()> {
        let start = self.here();
        let keyword = self.word().ok_or_else(|| self.expected("an operand, an attribute or `:`"))?;
        if operation.op == "hlo.compare" {
            let name = if operation.operands.is_empty() { "comparison_direction" } else { "compare_type" };
            operation.set(name, Attribute::Text(keyword.to_owned()));
            return Ok(());
        }
        let unknown = || Failure::new(start, format!("`{keyword}` does not belong here"));
        self.expect("=").map_err(|_| unknown())?;
        let renamed = KEYWORDS.iter().find(|(op, word, _)| *op == operation.op && *word == keyword);
        match (keyword, renamed) {
            (_, Some((.., name))) => operation.set(name, self.item_value()?),
            _ if PLAIN_KEYWORDS.contains(&keyword) => operation.set(keyword, self.item_value()?),
            ("precision" | "algorithm", _) => self.skip_brackets()?,
            ("dim_numbers", _) => operation.set("dimension_numbers", self.convolution_layouts()?),
            ("window", _) => drop(self.nested(|parser| parser.list("{}", |parser| parser.keyword_item(operation)))?),
            ("batching_dims", _) => self.axis_pairs(operation, "batching")?,
            ("contracting_dims", _) => self.axis_pairs(operation, "contracting")?,
            ("format", _) => self.float_format(operation)?,
            _ => return Err(unknown()),
        }
        Ok(())
    }

    /// A value without a type, since a colon after it begins the operation's types.
    fn item_value(&mut self) -> Parsed<Attribute> {
        if self.sees("[") {
            return self.nested(|parser| parser.list("[]", Self::item_value)).map(Attribute::List);
        }
        if let Some(b'-' | b'0'..=b'9') = self.peek() {
            return self.integer().map(Attribute::Int);
        }
        let text = self.key()?;
        Ok(text.parse().map_or(Attribute::Text(text), Attribute::Bool))
    }

    /// `[0] x [1]`
    fn axis_pairs(&mut self, operation: &mut Operation, role: &str) -> Parsed<()> {
        operation.set(&format!("lhs_{role}_dimensions"), self.item_value()?);
        self.expect("x")?;
        operation.set(&format!("rhs_{role}_dimensions"), self.item_value()?);
        Ok(())
    }

    /// `e5m10`
    fn float_format(&mut self, operation: &mut Operation) -> Parsed<()> {
        let start = self.here();
        let widths = self.word().and_then(|word| word.strip_prefix('e')?.split_once('m'));
        let widths = widths.and_then(|(exponent, mantissa)| Some((exponent.parse().ok()?, mantissa.parse().ok()?)));
        let (exponent, mantissa) = widths.ok_or_else(|| Failure::new(start, "expected a format such as `e5m10`"))?;
        operation.set("exponent_bits", Attribute::Int(exponent));
        operation.set("mantissa_bits", Attribute::Int(mantissa));
        Ok(())
    }

    /// `[start:limit, start:limit:stride]`
    fn slice_ranges(&mut self, operation: &mut Operation) -> Parsed<()> {
        let ranges = self.list("[]", |parser| {
            let start = parser.integer()?;
            parser.expect(":")?;
            Ok([start, parser.integer()?, if parser.eat(":") { parser.integer()? } else { 1 }])
        })?;
        for (index, name) in ["start_indices", "limit_indices", "strides"].into_iter().enumerate() {
            operation.set(name, Attribute::List(ranges.iter().map(|range| Attribute::Int(range[index])).collect()));
        }
        Ok(())
    }
}

/// The first of every pair, then the second of every pair.
fn in_block_order<T>(pairs: Vec<(T, T)>) -> Vec<T> {
    let (mut firsts, seconds): (Vec<T>, Vec<T>) = pairs.into_iter().unzip();
    firsts.extend(seconds);
    firsts
}
