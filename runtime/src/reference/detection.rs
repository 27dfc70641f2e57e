//! `TFLite_Detection_PostProcess`. Rows past the count are zero, where LiteRT leaves some of them undefined.

use std::cmp::Ordering;

use bytemuck::{Pod, Zeroable};
use xconv_ir::op::Detection;
use xconv_ir::{Result, require};

use super::selection::intersection_over_union;
use super::site::{Prepared, Site, TensorSpec, general, scratch_size, take_scratch, view, view_mut};

/// One class of one box.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Candidate {
    score: f32,
    class: u32,
    anchor: u32,
}

/// The best first. Ties go to the earlier class, and then to the earlier box.
fn ranking(a: &Candidate, b: &Candidate) -> Ordering {
    // Adding zero makes the two zeros one.
    (b.score + 0.0).total_cmp(&(a.score + 0.0)).then((a.class, a.anchor).cmp(&(b.class, b.anchor)))
}

/// Reads an element of a float or a uint8 operand as a real number.
fn real_reader(operand: &TensorSpec<'_>) -> impl Fn(&[u8], usize) -> f32 + Send + Sync + use<> {
    let levels = operand.quantization.map(|levels| (levels.scales[0], levels.zero_points[0] as f32));
    move |bytes, index| match levels {
        Some((scale, zero_point)) => (f32::from(bytes[index]) - zero_point) * scale,
        None => view::<f32>(bytes)[index],
    }
}

pub(super) fn post_process(site: &Site<'_>, detection: &Detection) -> Prepared {
    let detection = detection.clone();
    let [read_offset, read_score, read_anchor] = [0, 1, 2].map(|position| real_reader(&site.inputs[position]));
    let count = site.x().shape[1];
    let coordinates = site.x().depth();
    let columns = site.inputs[1].depth();
    let background = columns - detection.classes;
    // Without boxes, the number of classes is backed by no data.
    let classes = if count == 0 { 0 } else { detection.classes };
    let most_candidates = count + classes.max(detection.max_detections.min(count * classes));
    let scratch_bytes = scratch_size::<[f32; 4]>(count) + scratch_size::<Candidate>(most_candidates);
    general(scratch_bytes, move |mut buffers| {
        let inputs = buffers.inputs;
        let boxes = take_scratch::<[f32; 4]>(&mut buffers.scratch, count);
        let candidates = take_scratch::<Candidate>(&mut buffers.scratch, most_candidates);
        for (row, corners) in boxes.iter_mut().enumerate() {
            let offsets = [0, 1, 2, 3].map(|at| read_offset(inputs[0], row * coordinates + at));
            let anchor = [0, 1, 2, 3].map(|at| read_anchor(inputs[2], row * 4 + at));
            *corners = decode(offsets, anchor, detection.scales)?;
        }
        let candidate = |anchor: usize, class: usize| Candidate {
            score: read_score(inputs[1], anchor * columns + background + class),
            class: class as u32,
            anchor: anchor as u32,
        };
        let outputs = buffers.outputs;
        outputs.iter_mut().for_each(|output| output.fill(0));
        let mut report = |row: usize, found: Candidate| {
            view_mut::<[f32; 4]>(outputs[0])[row] = boxes[found.anchor as usize];
            view_mut::<f32>(outputs[1])[row] = found.class as f32;
            view_mut::<f32>(outputs[2])[row] = found.score;
        };
        let search = Search { detection: &detection, boxes, classes, candidate: &candidate };
        let found = match detection.is_regular {
            true => search.each_class(candidates, &mut report),
            false => search.all_classes(candidates, &mut report),
        };
        view_mut::<f32>(outputs[3])[0] = found as f32;
        Ok(())
    })
}

/// A box's corners, from its offsets against an anchor's centre and size. LiteRT computes them in double precision.
fn decode(offsets: [f32; 4], anchor: [f32; 4], scales: [f32; 4]) -> Result<[f32; 4]> {
    let offset = |at: usize| f64::from(offsets[at]) / f64::from(scales[at]);
    let [[top, bottom], [left, right]] = [0, 1].map(|axis| {
        let size = f64::from(anchor[axis + 2]);
        let centre = (offset(axis) * size + f64::from(anchor[axis])) as f32;
        let half = (0.5 * offset(axis + 2).exp() * size) as f32;
        [centre - half, centre + half]
    });
    let is_inverted = top > bottom || left > right;
    require!(!is_inverted, "an anchor has a negative size");
    Ok([top, left, bottom, right])
}

struct Search<'a> {
    detection: &'a Detection,
    boxes: &'a [[f32; 4]],
    classes: usize,
    /// By anchor and class.
    candidate: &'a dyn Fn(usize, usize) -> Candidate,
}

impl Search<'_> {
    /// The regular suppression. Returns the number of detections.
    fn each_class(&self, candidates: &mut [Candidate], report: &mut dyn FnMut(usize, Candidate)) -> usize {
        let Detection { max_detections, detections_per_class, .. } = *self.detection;
        let mut found = 0;
        for class in 0..self.classes {
            let score = |anchor| (self.candidate)(anchor, class).score;
            let most = detections_per_class.min(max_detections);
            found += self.suppress(&mut candidates[found..], class, &score, most);
            candidates[..found].sort_unstable_by(ranking);
            found = found.min(max_detections);
        }
        candidates[..found].iter().enumerate().for_each(|(row, &best)| report(row, best));
        found
    }

    /// The fast suppression, in which a box has the score of its best class. Returns the number of detections.
    fn all_classes(&self, candidates: &mut [Candidate], report: &mut dyn FnMut(usize, Candidate)) -> usize {
        let Detection { max_detections, classes_per_detection, .. } = *self.detection;
        let classes_of = |anchor: usize| (0..self.classes).map(move |class| (self.candidate)(anchor, class));
        let best_score = |anchor| classes_of(anchor).map(|own| own.score).fold(f32::NEG_INFINITY, f32::max);
        let found = self.suppress(candidates, 0, &best_score, max_detections);
        let (kept, rest) = candidates.split_at_mut(found);
        let ranked = &mut rest[..self.classes];
        for (row, best) in kept.iter().enumerate() {
            ranked.iter_mut().zip(classes_of(best.anchor as usize)).for_each(|(place, own)| *place = own);
            ranked.sort_unstable_by(ranking);
            for (place, &own) in ranked.iter().take(classes_per_detection).enumerate() {
                report(row * classes_per_detection + place, own);
            }
        }
        found
    }

    /// Puts at most `most` boxes at the start of `room`, best first and each clear of those before it, and counts them.
    fn suppress(&self, room: &mut [Candidate], class: usize, score: &dyn Fn(usize) -> f32, most: usize) -> usize {
        let candidate = |anchor| Candidate { score: score(anchor), class: class as u32, anchor: anchor as u32 };
        let eligible = (0..self.boxes.len()).map(candidate).filter(|own| own.score >= self.detection.score_threshold);
        let count = room.iter_mut().zip(eligible).map(|(place, own)| *place = own).count();
        room[..count].sort_unstable_by(ranking);
        let corners = |own: &Candidate| self.boxes[own.anchor as usize];
        let mut kept = 0;
        for index in 0..count {
            let next = room[index];
            let overlaps =
                |better| intersection_over_union(corners(better), corners(&next)) > self.detection.iou_threshold;
            if kept < most && !room[..kept].iter().any(overlaps) {
                room[kept] = next;
                kept += 1;
            }
        }
        kept
    }
}
