//! A comparison as one HTML page that needs nothing else.

use html_escape::encode_safe;

use super::Comparison;
use super::layers::LayerDistance;

const WIDTH: f64 = 900.0;
const HEIGHT: f64 = 240.0;
/// The chart's top. Float layers lie far above it, and are drawn on it.
const MOST_DECIBELS: f64 = 60.0;

pub(crate) fn page(comparison: &Comparison) -> String {
    let [first, second] = comparison.models.each_ref().map(encode_safe);
    let outputs = comparison.outputs.iter().map(|output| {
        let percent = |share: Option<f64>| share.map_or("-".into(), |share| format!("{:.1}%", share * 100.0));
        let agreement = percent(output.agreement);
        let [reference, own] = [0, 1].map(|side| percent(output.accuracy.map(|both| both[side])));
        let divergence = output.kl_divergence.map_or("-".into(), |nats| format!("{nats:.3e}"));
        let (name, sqnr, error) = (encode_safe(&output.name), output.sqnr_db, output.largest_error);
        format!("<tr><td>{name}<td>{sqnr:.1}<td>{error:.3e}<td>{agreement}<td>{divergence}<td>{own}<td>{reference}\n")
    });
    format!(
        include_str!("page.html"),
        style = include_str!("page.css"),
        script = include_str!("page.js"),
        first = first,
        second = second,
        samples = comparison.samples,
        labels = comparison
            .labels_from
            .as_ref()
            .map_or(String::new(), |origin| format!("<p>The true classes come from {}.", encode_safe(origin))),
        outputs = outputs.collect::<String>(),
        chart = chart(&comparison.layers),
        layers = comparison.layers.iter().enumerate().map(row).collect::<String>(),
    )
}

fn row((index, layer): (usize, &LayerDistance)) -> String {
    let ([own, share], [least, most]) = (layer.optional_figures(), layer.used);
    let (range, bar) = match layer.range {
        Some([low, high]) => {
            let [start, end] = [least, most].map(|x| 100.0 * (x - low) / (high - low));
            let bar = format!("<span class=bar><i style=\"left:{start:.1}%;width:{:.1}%\"></i></span>", end - start);
            (format!("{low:.3} to {high:.3}"), bar)
        }
        None => ("float".into(), String::new()),
    };
    let name = encode_safe(&layer.title()).into_owned();
    let LayerDistance { operator, accumulated_sqnr_db: accumulated, .. } = layer;
    format!(
        "<tr><td>{index}<td>{name}<td>{operator}<td>{own}<td>{accumulated:.1}<td>{range}<td>{least:.3} to {most:.3}<td>{share} {bar}<td>{:.1}%\n",
        layer.clipped * 100.0
    )
}

fn chart(layers: &[LayerDistance]) -> String {
    let x = |index: usize| WIDTH * (index as f64 + 0.5) / layers.len() as f64;
    let y = |decibels: f64| HEIGHT * (1.0 - decibels.clamp(0.0, MOST_DECIBELS) / MOST_DECIBELS);
    let mut svg = format!(
        "<svg viewBox=\"-50 -10 {} {}\" role=img aria-label=\"SQNR along the layers\">",
        WIDTH + 60.0,
        HEIGHT + 20.0
    );
    for level in (0..=MOST_DECIBELS as u8).step_by(10) {
        let y = y(level.into());
        svg += &format!("<path class=grid d=\"M0 {y}H{WIDTH}\"/><text x=-8 y=\"{y}\">{level} dB</text>");
    }
    let points =
        layers.iter().enumerate().map(|(index, layer)| format!("{:.1},{:.1} ", x(index), y(layer.accumulated_sqnr_db)));
    svg += &format!("<polyline points=\"{}\"/>", points.collect::<String>());
    for (index, layer) in layers.iter().enumerate() {
        let Some(own) = layer.own_sqnr_db else { continue };
        svg += &format!(
            "<circle cx=\"{:.1}\" cy=\"{:.1}\" r=4><title>{}: {own:.1} dB</title></circle>",
            x(index),
            y(own),
            encode_safe(&layer.name)
        );
    }
    svg + "</svg>"
}
