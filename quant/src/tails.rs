//! Chooses a range by the error that it will give on samples that calibration did not see.
//!
//! The extremes are taken to fall off exponentially, at the rate that their spacing shows. An end then lies where moving
//! it costs as much rounding error as it saves clipping error: beyond the extreme of a small tensor, and short of that
//! of a large one.

use crate::calibrate::{Channel, KEPT, Statistics};
use crate::format::Range;

/// The most extremes that the rate is estimated from.
const MOST_EXTREMES: usize = 16;
/// Clipping error is weighed this much higher: neighbours clip together, and always to the same side.
const CLIPPING_WEIGHT: f32 = 8.0;

/// `levels` is the number of steps that the range will be cut into.
pub(crate) fn least_error_range(statistics: &Statistics, levels: f32) -> Option<Range> {
    let seen = statistics.range()?;
    if statistics.samples < 2 * KEPT || !seen.is_finite() || seen.span() == 0.0 {
        return Some(seen);
    }
    let elements = statistics.count as f32 * statistics.channels.len() as f32;
    let rounding_slope = elements * seen.span() / (12.0 * levels * levels);
    let end = |side: fn(&Channel) -> [f32; KEPT]| {
        // Below the last one that some channel kept, the list of extremes has gaps.
        let complete = statistics.channels.iter().map(|channel| side(channel)[KEPT - 1]).fold(f32::MIN, f32::max);
        let mut extremes: Vec<f32> = statistics.channels.iter().flat_map(side).filter(|&x| x >= complete).collect();
        extremes.sort_unstable_by(|a, b| b.total_cmp(a));
        extremes.truncate(MOST_EXTREMES);
        let (top, last) = (extremes[0], extremes[extremes.len() - 1]);
        let decay = extremes.iter().map(|x| x - last).sum::<f32>() / (extremes.len() - 1) as f32;
        if decay <= 0.0 || last <= 0.0 {
            return top;
        }
        (top + decay * (crate::knob("CW", CLIPPING_WEIGHT) * decay / rounding_slope).ln())
            .clamp(if crate::knob("CLIP", 1.0) > 0.0 { last } else { top }, crate::knob("EXT", 2.0) * top)
    };
    Some(Range::new(-end(|channel| channel.depths), end(|channel| channel.highs)))
}
