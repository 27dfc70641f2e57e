//! Which input takes a picture, and along which axes.

use xconv_ir::{Dim, Signature, Type};

/// The axes of an input that can hold pictures.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Layout {
    /// Whether the first axis counts pictures.
    pub has_batch: bool,
    /// The width's axis follows it.
    pub height_axis: usize,
    /// A grey picture may have none.
    pub channel_axis: Option<usize>,
    /// 1 for grey, 3 for RGB, and 4 for RGB with alpha.
    pub channels: usize,
}

impl Layout {
    pub fn of(ty: &Type) -> Option<Self> {
        let along = |axis: usize, has_batch: bool, height_axis: usize| {
            let channels = ty.shape[axis].fixed().filter(|count| [1, 3, 4].contains(count))?;
            Some(Self { has_batch, height_axis, channel_axis: Some(axis), channels })
        };
        let grey = Self { has_batch: true, height_axis: 1, channel_axis: None, channels: 1 };
        match ty.shape[..] {
            [_, _, _, _] => along(3, true, 1).or_else(|| along(1, true, 2)),
            [first, _, _] => along(2, false, 0).or_else(|| match first {
                Dim::Fixed(3) => along(0, false, 1),
                _ => Some(grey),
            }),
            _ => None,
        }
    }

    /// The channel of each element of a tensor of this shape, without end.
    pub fn channels_of(&self, shape: &[usize]) -> impl Iterator<Item = usize> + use<> {
        let run = self.channel_axis.map_or(1, |axis| shape.iter().skip(axis + 1).product());
        (0..self.channels).flat_map(move |channel| std::iter::repeat_n(channel, run)).cycle()
    }
}

/// The position of the input that takes pictures. Among several inputs, it must be the only one with four axes that can.
pub(crate) fn picture_input(Signature { graph, .. }: &Signature) -> Option<(usize, Layout)> {
    let types = graph.inputs.iter().map(|&id| &graph[id].ty).enumerate();
    let types = types.filter(|(_, ty)| graph.inputs.len() == 1 || ty.rank() == 4);
    let mut found = types.filter_map(|(position, ty)| Some((position, Layout::of(ty)?)));
    found.next().filter(|_| found.next().is_none())
}
