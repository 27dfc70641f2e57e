//! Topological order, without recursion.

/// Lists the nodes that `roots` reach, each after those that `inputs` gives for it. `inputs` may add further roots.
/// A node that depends on itself is reported through `cycle`.
pub(super) fn inputs_first<E>(
    count: usize,
    roots: Vec<usize>,
    mut inputs: impl FnMut(usize, &mut Vec<usize>) -> Result<Vec<usize>, E>,
    cycle: impl Fn(usize) -> E,
) -> Result<Vec<usize>, E> {
    #[derive(Clone, Copy)]
    enum Visit {
        Unseen,
        Open,
        Done,
    }
    let mut visits = vec![Visit::Unseen; count];
    let mut stack: Vec<(usize, bool)> = roots.into_iter().rev().map(|node| (node, false)).collect();
    let (mut further, mut order) = (Vec::new(), Vec::new());
    while let Some((node, leaving)) = stack.pop().or_else(|| Some((further.pop()?, false))) {
        match visits[node] {
            Visit::Unseen => {
                visits[node] = Visit::Open;
                stack.push((node, true));
                stack.extend(inputs(node, &mut further)?.into_iter().rev().map(|input| (input, false)));
            }
            Visit::Open if leaving => {
                visits[node] = Visit::Done;
                order.push(node);
            }
            Visit::Open => return Err(cycle(node)),
            Visit::Done => {}
        }
    }
    Ok(order)
}
