//! A list of tensors: its elements one by one while every index is constant, and one stacked tensor otherwise.

use xconv_ir::op::Comparison;
use xconv_ir::{DType, Dim, Op, PartialInt, Result, ValueId, invalid, require, unsupported};

use crate::lower::builder::{Builder, Span};
use crate::lower::compose::ROWS_OF;

/// A longer list is always stacked.
const MOST_SEPARATE: usize = 1024;

/// A shape that the model states, as far as it does.
pub(in crate::lower) type Hint = Option<Vec<Option<Dim>>>;

#[derive(Debug, Clone, PartialEq)]
pub(in crate::lower) struct List {
    dtype: DType,
    hint: Hint,
    /// Whether a write past the end makes it longer.
    pub grows: bool,
    /// Whether stacking may have hidden that the elements differ in shape.
    may_be_ragged: bool,
    contents: Contents,
}

#[derive(Debug, Clone, PartialEq)]
enum Contents {
    /// No element has been written. The value is the length.
    Blank(ValueId),
    Separate(Vec<Option<ValueId>>),
    Stacked(ValueId),
}

/// Reads an `element_shape` operand, in which -1 is an unknown size or rank.
pub(in crate::lower) fn hint_of(b: &Builder, shape: ValueId) -> Hint {
    let size = |element: PartialInt| element.to_dim().filter(|_| element != PartialInt::Unknown);
    Some(b.elements(shape).filter(|_| b.rank(shape) == 1)?.into_iter().map(size).collect())
}

fn constant_index(b: &Builder, index: ValueId) -> Option<i64> {
    b.tensor(index).filter(|tensor| tensor.len() == 1).map(|tensor| tensor.to_i64s()[0])
}

fn position(index: i64, length: usize) -> Result<usize> {
    usize::try_from(index).ok().filter(|&at| at < length).ok_or_else(|| invalid!("no element {index} of {length}"))
}

impl List {
    pub fn blank(b: &Builder, dtype: DType, hint: Hint, length: ValueId) -> Result<Self> {
        let length = b.reshape(b.cast(length, DType::I32)?, &[])?;
        let contents = match b.dim_of(length)? {
            Dim::Fixed(length) if length <= MOST_SEPARATE => Contents::Separate(vec![None; length]),
            _ => Contents::Blank(length),
        };
        Ok(Self { dtype, hint, grows: false, may_be_ragged: false, contents })
    }

    /// The list of a tensor's rows.
    pub fn of_rows(b: &Builder, x: ValueId) -> Result<Self> {
        require!(b.rank(x) > 0, "a scalar has no rows");
        Ok(Self { dtype: b.dtype(x), hint: None, grows: false, may_be_ragged: false, contents: Contents::Stacked(x) })
    }

    fn with(&self, contents: Contents) -> Self {
        Self { contents, hint: self.hint.clone(), ..*self }
    }

    /// The same kind of list, with the rows of `stacked` as its elements.
    pub fn holding(&self, stacked: ValueId) -> Self {
        self.with(Contents::Stacked(stacked))
    }

    /// This list, with the doubts about `other` too.
    pub fn joined(&self, other: &Self) -> Self {
        Self { may_be_ragged: self.may_be_ragged || other.may_be_ragged, ..self.clone() }
    }

    /// The list with each of its tensors replaced.
    pub fn map(&self, replace: impl Fn(ValueId) -> Result<ValueId>) -> Result<Self> {
        Ok(self.with(match &self.contents {
            Contents::Blank(length) => Contents::Blank(replace(*length)?),
            Contents::Separate(slots) => {
                Contents::Separate(slots.iter().map(|slot| slot.map(&replace).transpose()).collect::<Result<_>>()?)
            }
            Contents::Stacked(stacked) => Contents::Stacked(replace(*stacked)?),
        }))
    }

    /// The list with `hint` in place of its own, unless that is complete.
    pub fn hinted(&self, hint: Hint) -> Self {
        let is_complete = self.hint.as_ref().is_some_and(|sizes| !sizes.contains(&None));
        Self { hint: hint.filter(|_| !is_complete).or(self.hint.clone()), ..self.clone() }
    }

    pub fn length(&self, b: &Builder) -> Result<Dim> {
        match &self.contents {
            Contents::Blank(length) => b.dim_of(*length),
            Contents::Separate(slots) => Ok(Dim::Fixed(slots.len())),
            Contents::Stacked(stacked) => Ok(b.shape(*stacked)[0]),
        }
    }

    /// The shape of the first element that has been written.
    pub fn element_shape(&self, b: &Builder) -> Option<Vec<Dim>> {
        match &self.contents {
            Contents::Blank(_) => None,
            Contents::Separate(slots) => slots.iter().flatten().next().map(|&element| b.shape(element)),
            Contents::Stacked(stacked) => Some(b.shape(*stacked)[1..].to_vec()),
        }
    }

    /// The shape of an element that has not been written. `like` is that of one that will be. A size of it that
    /// cannot be computed yet is 1, until [`Self::set`] broadcasts it.
    pub fn unwritten_shape(&self, b: &Builder, like: Option<&[Dim]>) -> Result<Vec<Dim>> {
        let guessed = |shape: &[Dim]| shape.iter().map(|&dim| b.size(dim).map_or(Dim::Fixed(1), |_| dim)).collect();
        let stated = || self.hint.as_ref()?.iter().copied().collect();
        let shape = self.element_shape(b).or_else(|| like.map(guessed)).or_else(stated);
        shape.ok_or_else(|| unsupported!("the shape of the list's elements is unknown; give it an element_shape"))
    }

    /// All the elements as one tensor, with zeros for those that have not been written.
    pub fn stacked(&self, b: &Builder, like: Option<&[Dim]>) -> Result<ValueId> {
        let zeros = |leading: &[Dim]| b.filled(self.dtype, &[leading, &self.unwritten_shape(b, like)?].concat(), 0.0);
        match &self.contents {
            Contents::Stacked(stacked) => Ok(*stacked),
            Contents::Separate(slots) if slots.iter().any(Option::is_some) => {
                let elements = slots.iter().map(|slot| slot.map_or_else(|| zeros(&[]), Ok));
                b.pack(&elements.collect::<Result<Vec<_>>>()?, 0)
            }
            _ => zeros(&[self.length(b)?]),
        }
    }

    fn require_even(&self) -> Result<()> {
        match self.may_be_ragged {
            true => Err(unsupported!("the list's elements may differ in shape; pin the sizes with --input-shape")),
            false => Ok(()),
        }
    }

    pub fn get(&self, b: &Builder, index: ValueId) -> Result<ValueId> {
        self.require_even()?;
        match (&self.contents, constant_index(b, index)) {
            (Contents::Separate(slots), Some(index)) => match slots[position(index, slots.len())?] {
                Some(element) => Ok(element),
                None => b.filled(self.dtype, &self.unwritten_shape(b, None)?, 0.0),
            },
            _ => self.gather(b, b.reshape(index, &[])?),
        }
    }

    pub fn gather(&self, b: &Builder, indices: ValueId) -> Result<ValueId> {
        let stacked = self.stacked(b, None)?;
        if counts_up_to(b, indices) == Some(b.shape(stacked)[0]) {
            return Ok(stacked);
        }
        self.require_even()?;
        b.op(ROWS_OF, &[stacked, indices])
    }

    /// The elements joined along their first axis, and the size of each along it.
    pub fn concatenated(&self, b: &Builder) -> Result<[ValueId; 2]> {
        self.require_even()?;
        let leading = |x: ValueId| b.shape(x).first().copied().ok_or_else(|| invalid!("its elements are scalars"));
        if let Contents::Separate(slots) = &self.contents
            && let Some(parts) = slots.iter().copied().collect::<Option<Vec<_>>>().filter(|parts| !parts.is_empty())
        {
            let sizes = parts.iter().map(|&part| leading(part)).collect::<Result<Vec<_>>>()?;
            return Ok([b.concat(&parts, 0)?, b.cast(b.sizes(&sizes)?, DType::I64)?]);
        }
        let stacked = self.stacked(b, None)?;
        let [length, rows, ref rest @ ..] = b.shape(stacked)[..] else {
            return Err(invalid!("its elements are scalars"));
        };
        let sizes = b.op(Op::Fill, &[b.sizes(&[length])?, b.cast(b.size(rows)?, DType::I64)?])?;
        Ok([b.reshape(stacked, &[&[b.product(&[length, rows])?], rest].concat())?, sizes])
    }

    pub fn set(&self, b: &Builder, index: ValueId, element: ValueId) -> Result<Self> {
        require!(b.dtype(element) == self.dtype, "a list of {} cannot hold {}", self.dtype, b.ty(element));
        let index = b.reshape(b.cast(index, DType::I32)?, &[])?;
        if let (Contents::Separate(slots), Some(index)) = (&self.contents, constant_index(b, index))
            && index < MOST_SEPARATE as i64
        {
            let mut slots = slots.clone();
            if self.grows && index >= slots.len() as i64 {
                slots.resize(index as usize + 1, None);
            }
            let at = position(index, slots.len())?;
            slots[at] = Some(element);
            return Ok(self.with(Contents::Separate(slots)));
        }
        let (mut list, mut stacked) = self.fitted_to(b, element)?;
        if self.grows {
            let length = b.size(b.shape(stacked)[0])?;
            stacked = extended(b, stacked, b.maximum(b.sub(b.add(index, 1.0)?, length)?, 0.0)?)?;
        }
        let row = b.expand_dims(element, &[0])?;
        if b.shape(stacked)[0] != Dim::Fixed(1) {
            let mut start = vec![b.int(0)?; b.rank(row)];
            start[0] = index;
            list.contents = Contents::Stacked(b.op(Op::DynamicUpdateSlice, &[stacked, row, b.pack(&start, 0)?])?);
        } else {
            list.contents = Contents::Stacked(row);
        }
        Ok(list)
    }

    /// The stacked elements, with the shape of `element`. A run in which they have another one fails in the broadcast.
    fn fitted_to(&self, b: &Builder, element: ValueId) -> Result<(Self, ValueId)> {
        let wanted = b.shape(element);
        let stacked = self.stacked(b, Some(&wanted))?;
        let shape = b.shape(stacked);
        if shape[1..] == wanted {
            return Ok((self.clone(), stacked));
        }
        if shape.len() != wanted.len() + 1 || !shape[1..].iter().zip(&wanted).all(|(a, &b)| a.may_equal(b)) {
            return Err(unsupported!("the list's elements differ in shape, and their number is not fixed"));
        }
        let stacked = b.broadcast_to(stacked, &[&shape[..1], &wanted].concat())?;
        Ok((Self { may_be_ragged: true, ..self.clone() }, stacked))
    }

    /// Writes each row of `rows` at its index.
    pub fn scatter(&self, b: &Builder, indices: ValueId, rows: ValueId) -> Result<Self> {
        require!(b.rank(indices) == 1 && b.rank(rows) > 0, "it needs a vector of indices, and a row for each");
        require!(b.dtype(rows) == self.dtype, "a list of {} cannot hold {}", self.dtype, b.ty(rows));
        let (length, is_blank) = (self.length(b)?, self.element_shape(b).is_none());
        let is_in_order = counts_up_to(b, indices).is_some();
        if is_in_order && (length == b.shape(rows)[0] || self.grows && length == Dim::Fixed(0)) {
            return Ok(self.holding(rows));
        }
        if let Some(indices) = b.tensor(indices).filter(|indices| indices.len() <= MOST_SEPARATE) {
            let set = |list: Self, (row, index)| list.set(b, b.int(index)?, b.index(rows, 0, row)?);
            return (0..).zip(indices.to_i64s()).try_fold(self.clone(), set);
        }
        if !is_blank || self.grows {
            return Err(unsupported!("its indices must be constant, unless the list is new and has a set length"));
        }
        let shape = b.sizes(&[&[length], &b.shape(rows)[1..]].concat())?;
        Ok(self.holding(b.op(Op::ScatterNd, &[b.expand_dims(indices, &[1])?, rows, shape])?))
    }

    pub fn push(&self, b: &Builder, element: ValueId) -> Result<Self> {
        match &self.contents {
            Contents::Separate(slots) if slots.len() < MOST_SEPARATE => {
                Ok(self.with(Contents::Separate([&slots[..], &[Some(element)]].concat())))
            }
            _ => {
                let (list, stacked) = self.fitted_to(b, element)?;
                Ok(list.holding(b.concat(&[stacked, b.expand_dims(element, &[0])?], 0)?))
            }
        }
    }

    /// The list without its last element, and that element.
    pub fn pop(&self, b: &Builder) -> Result<(Self, ValueId)> {
        let last = b.sub(b.size(self.length(b)?)?, 1.0)?;
        let element = self.get(b, last)?;
        let rest = match &self.contents {
            Contents::Separate(slots) => Contents::Separate(slots[..slots.len().saturating_sub(1)].to_vec()),
            _ => Contents::Stacked(b.slice_axis(self.stacked(b, None)?, 0, Span { end: Some(-1), ..Span::ALL })?),
        };
        Ok((self.with(rest), element))
    }

    pub fn resized(&self, b: &Builder, length: ValueId) -> Result<Self> {
        let mut blank = Self::blank(b, self.dtype, None, length)?.contents;
        match (&self.contents, &mut blank) {
            (Contents::Separate(old), Contents::Separate(new)) => new.iter_mut().zip(old).for_each(|(n, o)| *n = *o),
            _ if self.element_shape(b).is_none() => {}
            _ => {
                let (stacked, length) = (self.stacked(b, None)?, b.reshape(length, &[])?);
                let lacking = b.sub(length, b.size(b.shape(stacked)[0])?)?;
                let longer = extended(b, stacked, b.select(b.binary(Comparison::Less, lacking, 0.0)?, 0.0, lacking)?)?;
                let rows = b.iota(b.dim_of(length)?)?;
                blank = Contents::Stacked(b.op(ROWS_OF, &[longer, rows])?);
            }
        }
        Ok(self.with(blank))
    }
}

/// Adds `count` rows of zeros.
fn extended(b: &Builder, stacked: ValueId, count: ValueId) -> Result<ValueId> {
    let shape = [&[b.dim_of(count)?], &b.shape(stacked)[1..]].concat();
    if shape[0] == Dim::Fixed(0) {
        Ok(stacked)
    } else {
        b.concat(&[stacked, b.filled(b.dtype(stacked), &shape, 0.0)?], 0)
    }
}

/// The number of indices, if they are `0, 1, 2, …`.
fn counts_up_to(b: &Builder, indices: ValueId) -> Option<Dim> {
    let [count] = b.shape(indices)[..] else { return None };
    let counts = match (b.tensor(indices), b.producer(indices)) {
        (Some(tensor), _) => (0..).zip(tensor.to_i64s()).all(|(position, index)| position == index),
        (_, Some(range)) if range.op == Op::Range => {
            b.splat(range.inputs[0]) == Some(0.0) && b.splat(range.inputs[2]) == Some(1.0)
        }
        _ => false,
    };
    counts.then_some(count)
}
