//! Loops: whether one becomes a `While`, or a copy of its body for each trip.

use xconv_ir::{Graph, Op, Result, invalid};

use super::cells::is_cell;
use super::region::{Body, Loop, decided, flatten, flatten_like, nest};
use super::rolled::Rolled;
use crate::lower::walk::{Call, Frame, Item, blockages};

/// The most trips of a loop that is run during conversion, because it computes only constants.
const MOST_FOLDED_TRIPS: usize = 64;
/// The most trips of a loop that is unrolled, and the most source nodes in all of them.
const MOST_UNROLLED_TRIPS: usize = 256;
const MOST_UNROLLED_NODES: usize = 30_000;

/// Whether to unroll one more trip, given the trips so far, the first state and the present one.
type Allowance<'f> = &'f dyn Fn(&Call<'_>, usize, &[Item], &[Item]) -> bool;

/// Replaces the items by what `body` makes of them, for as long as `condition` gives a true boolean.
pub(in crate::lower) fn repeat(
    c: &Call<'_>,
    initial: &[Item],
    condition: Body<'_>,
    body: Body<'_>,
) -> Result<Vec<Item>> {
    let nested = |items: &[Item]| nest(initial, &mut items.iter().cloned());
    let flat = Loop {
        condition: &|inner, items| flatten_like(&[Item::Token], &condition(inner, &nested(items))?),
        body: &|inner, items| flatten_like(initial, &body(inner, &nested(items))?),
    };
    flat.lower(c, &flatten(initial)).map(|items| nested(&items))
}

impl Loop<'_> {
    fn lower(self, c: &Call<'_>, initial: &[Item]) -> Result<Vec<Item>> {
        let is_free: Allowance<'_> = &|inner, trips, first, state| {
            let is_folded = |(first, now): (&Item, &Item)| match now {
                Item::Value(value) => first == now || inner.tensor(*value).is_some(),
                _ => first == now,
            };
            trips == 0 || trips < MOST_FOLDED_TRIPS && first.iter().zip(state).all(is_folded)
        };
        let mark = c.lowering.mark();
        let rehearsal = self.rehearse(c, initial, is_free)?;
        if rehearsal.is_some_and(|rehearsal| rehearsal.trips <= 1 || !rehearsal.writes) {
            return self.unroll(c, initial);
        }

        let rolled = Rolled::new(c, self, initial)?;
        let is_quantized = rolled.body().is_some_and(|body| is_quantized(body, c.lowering.settings.is_integer));
        let stays_rolled =
            rolled.body().zip(c.lowering.settings.rolls_cells).is_some_and(|(body, on)| is_cell(body, on));
        let wants_copies = is_quantized && !stays_rolled || c.lowering.settings.unrolls_loops;
        if wants_copies || rolled.blocked_count() > blockages(initial).len() {
            let last_node = c.lowering.visited.get() + MOST_UNROLLED_NODES;
            let is_short: Allowance<'_> =
                &|inner, trips, _, _| trips < MOST_UNROLLED_TRIPS && inner.lowering.visited.get() < last_node;
            let rehearsal = self.rehearse(c, initial, is_short)?;
            if rehearsal.is_some_and(|rehearsal| wants_copies || rehearsal.blocked < rolled.blocked_count()) {
                c.lowering.rewind(mark);
                return self.unroll(c, initial);
            }
        }
        rolled.add_to(c)
    }

    /// Unrolls the loop into a graph that is thrown away. `None` if its trips are unknown or not allowed.
    fn rehearse(self, c: &Call<'_>, initial: &[Item], allowance: Allowance<'_>) -> Result<Option<Rehearsal>> {
        let (mark, frame) = (c.lowering.mark(), Frame::inside(c));
        let first = frame.import_all(initial)?;
        let ended = frame.enter(c, |inner| self.trips(inner, &first, allowance))?;
        let writes = c.lowering.mark().writes > mark.writes;
        c.lowering.rewind(mark);
        Ok(ended.map(|(trips, state)| Rehearsal { trips, writes, blocked: blockages(&state).len() }))
    }

    fn unroll(self, c: &Call<'_>, initial: &[Item]) -> Result<Vec<Item>> {
        let ended = self.trips(c, initial, &|_, trips, _, _| trips < MOST_UNROLLED_TRIPS)?;
        ended.map(|(_, state)| state).ok_or_else(|| invalid!("the loop's trips could not be counted twice alike"))
    }

    fn trips(self, c: &Call<'_>, first: &[Item], allowance: Allowance<'_>) -> Result<Option<(usize, Vec<Item>)>> {
        let (mut trips, mut state) = (0, first.to_vec());
        loop {
            c.lowering.spend(1)?;
            match decided(c, &(self.condition)(c, &state)?[0]) {
                Some(false) => return Ok(Some((trips, state))),
                Some(true) if allowance(c, trips, first, &state) => state = (self.body)(c, &state)?,
                _ => return Ok(None),
            }
            trips += 1;
        }
    }
}

#[derive(Clone, Copy)]
struct Rehearsal {
    trips: usize,
    /// Whether it assigns a variable.
    writes: bool,
    /// How many of its results cannot be converted.
    blocked: usize,
}

/// Whether a body has layers that will be integer ones. Unrolled, each trip gets ranges of its own.
fn is_quantized(body: &Graph, for_quantizing: bool) -> bool {
    body.nodes.iter().any(|node| match node.op {
        Op::FakeQuant(_) => true,
        _ if node.op.traits().is_product() => for_quantizing,
        _ => node.regions.iter().any(|region| is_quantized(region, for_quantizing)),
    })
}
