//! Follows partly known integers through shape arithmetic, so that an open batch costs no operators.

use xconv_ir::op::{Binary, Comparison, Reduction};
use xconv_ir::traits::{Origin, Role};
use xconv_ir::{DType, Dim, Op, PartialInt, Tensor, Type, ValueId};

use super::Builder;
use super::fold::run;

/// Longer tensors are data, not shapes or paddings.
const MOST_ELEMENTS: usize = 16;

type Elements = Vec<PartialInt>;

fn is_tracked(ty: &Type) -> bool {
    matches!(ty.dtype, DType::I32 | DType::I64 | DType::Bool) && ty.element_count().is_some_and(|n| n <= MOST_ELEMENTS)
}

impl Builder {
    /// What is known of each element of a small int32, int64 or bool tensor.
    pub fn elements(&self, value: ValueId) -> Option<Elements> {
        let state = self.0.borrow();
        let (ty, constant) = (&state.graph[value].ty, &state.graph[value].constant);
        Some(match (constant, state.partial.get(&value)) {
            _ if !is_tracked(ty) => return None,
            (Some(tensor), _) => tensor.to_i64s().into_iter().map(PartialInt::Known).collect(),
            (None, Some(elements)) => elements.clone(),
            (None, None) => vec![PartialInt::Unknown; ty.element_count()?],
        })
    }

    pub(super) fn partial_results(&self, op: &Op, inputs: &[ValueId], types: &[Type]) -> Option<Vec<Elements>> {
        if !types.iter().all(is_tracked) {
            return None;
        }
        let pairwise = |combine: &dyn Fn(PartialInt, PartialInt) -> PartialInt| {
            let [x, y] = [0, 1].map(|i| self.spread(inputs[i], &types[0]));
            Some(vec![x?.into_iter().zip(y?).map(|(x, y)| combine(x, y)).collect()])
        };
        match op {
            Op::Shape { .. } => Some(vec![self.shape(inputs[0]).into_iter().map(PartialInt::from).collect()]),
            Op::Cast { to: DType::I32 | DType::I64 } => {
                // A size fits in 32 bits; another number may not.
                let narrowed = |element| match element {
                    PartialInt::Known(n) if i32::try_from(n).is_err() => PartialInt::Unknown,
                    other => other,
                };
                Some(vec![self.elements(inputs[0])?.into_iter().map(narrowed).collect()])
            }
            Op::Binary(kind, xconv_ir::op::Activation::None) => pairwise(&|x, y| arithmetic(*kind, x, y)),
            Op::Compare(kind) => pairwise(&|x, y| compare(*kind, x, y)),
            Op::Select => {
                let [condition, x, y] = [0, 1, 2].map(|i| self.spread(inputs[i], &types[0]));
                let pick = |((condition, x), y): ((PartialInt, _), _)| match condition.known() {
                    Some(0) => y,
                    Some(_) => x,
                    None => PartialInt::Unknown,
                };
                Some(vec![condition?.into_iter().zip(x?).zip(y?).map(pick).collect()])
            }
            Op::Reduce { kind: Reduction::Prod, .. } if types[0].element_count() == Some(1) => {
                let elements = self.elements(inputs[0])?.into_iter();
                Some(vec![vec![elements.fold(PartialInt::Known(1), |x, y| arithmetic(Binary::Mul, x, y))]])
            }
            Op::Reshape => Some(vec![self.elements(inputs[0])?]),
            _ if op.traits().origin == Origin::Copied => self.moved(op, inputs, types),
            _ => None,
        }
    }

    /// The elements of an operand that is either a single number or as large as the result.
    fn spread(&self, value: ValueId, result: &Type) -> Option<Elements> {
        let (elements, count) = (self.elements(value)?, result.element_count()?);
        if let [only] = elements[..] { Some(vec![only; count]) } else { (elements.len() == count).then_some(elements) }
    }

    /// Runs an operator that only copies its data on the positions of the elements.
    fn moved(&self, op: &Op, inputs: &[ValueId], types: &[Type]) -> Option<Vec<Elements>> {
        let traits = op.traits();
        // The zeros that padding adds are read as position 0.
        let mut pool = vec![PartialInt::Known(0)];
        let mut operands = Vec::new();
        for (position, &input) in inputs.iter().enumerate() {
            if traits.role(position) == Role::Data {
                let start = pool.len() as i32;
                pool.extend(self.elements(input)?);
                operands.push(Tensor::new(&self.ty(input).fixed_shape()?, (start..pool.len() as i32).collect()));
            } else {
                operands.push(self.tensor(input)?);
            }
        }
        let types: Vec<Type> = types.iter().map(|ty| Type::new(DType::I32, ty.shape.clone())).collect();
        let picked = |positions: &Tensor| positions.to_i64s().into_iter().map(|at| pool[at as usize]).collect();
        Some(run(op, &operands, &types).ok()?.iter().map(picked).collect())
    }

    /// Remembers what is known of each output, and swaps in a constant for one that is wholly known.
    pub(super) fn record_partial(&self, outputs: Vec<ValueId>, partial: Option<Vec<Elements>>) -> Vec<ValueId> {
        let Some(partial) = partial else { return outputs };
        let settle = |(output, elements): (ValueId, Elements)| {
            let ty = self.ty(output);
            let known: Option<Vec<i64>> = elements.iter().map(|element| element.known()).collect();
            if let (Some(values), Some(shape)) = (known, ty.fixed_shape()) {
                return self.constant(Tensor::new(&shape, values).cast(ty.dtype));
            }
            self.0.borrow_mut().partial.entry(output).or_insert(elements);
            output
        };
        outputs.into_iter().zip(partial).map(settle).collect()
    }
}

fn arithmetic(kind: Binary, x: PartialInt, y: PartialInt) -> PartialInt {
    use PartialInt::{Known, Size, Unknown};
    let dims = || Some([x.to_dim()?, y.to_dim()?]).filter(|_| x != Unknown && y != Unknown);
    let fitting = |number: Option<i64>| number.filter(|&n| i32::try_from(n).is_ok()).map_or(Unknown, Known);
    match (kind, x, y) {
        (Binary::Add, Known(x), Known(y)) => fitting(x.checked_add(y)),
        (Binary::Sub, Known(x), Known(y)) => fitting(x.checked_sub(y)),
        (Binary::Mul, Known(x), Known(y)) => fitting(x.checked_mul(y)),
        (Binary::Maximum, Known(x), Known(y)) => Known(x.max(y)),
        (Binary::Minimum, Known(x), Known(y)) => Known(x.min(y)),
        (Binary::Add | Binary::Sub, other, Known(0)) | (Binary::Add, Known(0), other) => other,
        (Binary::Maximum, Size(size), Known(..=0)) | (Binary::Maximum, Known(..=0), Size(size)) => Size(size),
        (Binary::Maximum | Binary::Minimum, Size(_), _) if x == y => x,
        (Binary::Sub, Size(_), _) if x == y => Known(0),
        (Binary::Mul, Size(_), Known(_)) | (Binary::Mul, Known(_), Size(_)) => {
            dims().map_or(Unknown, |[x, y]| x.times(y).into())
        }
        (Binary::Div | Binary::FloorDiv, Known(x @ 0..), Known(y @ 1..)) => Known(x / y),
        (Binary::FloorMod, Known(x @ 0..), Known(y @ 1..)) => Known(x % y),
        (Binary::Div | Binary::FloorDiv, ..) => {
            dims().and_then(|[x, y]| Dim::quotient(&[x], &[y])).map_or(Unknown, PartialInt::from)
        }
        _ => Unknown,
    }
}

fn compare(kind: Comparison, x: PartialInt, y: PartialInt) -> PartialInt {
    use PartialInt::{Known, Size, Unknown};
    let order = match (x, y) {
        (Known(x), Known(y)) => x.cmp(&y),
        (Size(x), Size(y)) if x == y => std::cmp::Ordering::Equal,
        (Size(_), Known(..0)) => std::cmp::Ordering::Greater,
        (Known(..0), Size(_)) => std::cmp::Ordering::Less,
        (Size(_), Known(0)) if matches!(kind, Comparison::Less | Comparison::GreaterEqual) => std::cmp::Ordering::Equal,
        _ => return Unknown,
    };
    Known(i64::from(match kind {
        Comparison::Equal => order.is_eq(),
        Comparison::NotEqual => order.is_ne(),
        Comparison::Less => order.is_lt(),
        Comparison::LessEqual => order.is_le(),
        Comparison::Greater => order.is_gt(),
        Comparison::GreaterEqual => order.is_ge(),
    }))
}
