//! The matrices of a batched product.

pub(super) struct Batch {
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    pub transposed: [bool; 2],
    /// Innermost first: the size of a leading axis, and the matrices of each operand from one index of it to the next.
    axes: Vec<(usize, [usize; 2])>,
}

impl Batch {
    pub fn new(operands: [&[usize]; 2], result: &[usize], transposed: [bool; 2]) -> Option<Self> {
        let (leading, &[rows, columns]) = result.split_last_chunk()?;
        let depth = operands[0].last_chunk::<2>()?[usize::from(!transposed[0])];
        let mut volumes = [1, 1];
        let axis = |(back, &size): (usize, &usize)| {
            let own = operands.map(|shape| shape.iter().rev().nth(back + 2).copied().unwrap_or(1));
            let steps = [0, 1].map(|i| if own[i] == 1 { 0 } else { volumes[i] });
            volumes = [0, 1].map(|i| volumes[i] * own[i]);
            (size, steps)
        };
        Some(Self { rows, depth, columns, transposed, axes: leading.iter().rev().enumerate().map(axis).collect() })
    }

    /// One matrix on each side.
    pub fn single(rows: usize, depth: usize, columns: usize) -> Self {
        Self { rows, depth, columns, transposed: [false; 2], axes: Vec::new() }
    }

    /// Which matrix of each operand a matrix of the result comes from.
    pub fn indices(&self, mut matrix: usize) -> [usize; 2] {
        let mut found = [0, 0];
        for &(size, steps) in &self.axes {
            found = [0, 1].map(|i| found[i] + matrix % size * steps[i]);
            matrix /= size;
        }
        found
    }

    /// The matrix of each operand that a row of the result comes from.
    pub fn matrices<'a, T>(&self, [x, y]: [&'a [T]; 2], row: usize) -> [&'a [T]; 2] {
        let found = self.indices(row / self.rows);
        let sizes = [self.rows * self.depth, self.depth * self.columns];
        [&x[found[0] * sizes[0]..][..sizes[0]], &y[found[1] * sizes[1]..][..sizes[1]]]
    }
}
