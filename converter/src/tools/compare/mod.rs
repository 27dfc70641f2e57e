//! How far one model is from another on the same samples, at the outputs and at each layer.

mod inputs;
mod layers;
mod page;
mod scope;
mod side;
mod tally;

use std::fmt;
use std::path::Path;

pub(crate) use page::page;
use serde::Serialize;
pub(crate) use tally::Output;

use self::inputs::Inputs;
use self::scope::Scope;
use self::side::{Side, partners};
use self::tally::Tally;
use crate::data::{Classes, Data, Purpose};
use crate::pixels::Pixels;
use crate::read::tflite_file;
use crate::{Error, Options, Result};

/// Layers are compared on the first few samples, since both models' activations must be held at once.
const LAYER_SAMPLES: usize = 8;

#[derive(Serialize)]
pub(crate) struct Comparison {
    models: [String; 2],
    samples: usize,
    /// Where the true classes came from, if some output has an accuracy.
    labels_from: Option<String>,
    pub outputs: Vec<Output>,
    layers: Vec<layers::LayerDistance>,
    pub warnings: Vec<String>,
}

/// The samples, and what the user says of them.
pub(crate) struct Samples<'a> {
    pub data: &'a Data,
    pub pixels: Pixels,
    /// The array of true classes.
    pub label_key: Option<&'a str>,
    /// The names of the classes, in place of those in a model's metadata.
    pub labels: Vec<String>,
}

/// `paths[0]` is the reference.
pub(crate) fn compare(paths: [&Path; 2], given: &Samples<'_>, options: &Options) -> Result<Comparison> {
    if options.signatures.len() > 1 {
        return Err(Error::Options("a comparison takes one --signature at a time".into()));
    }
    let key = options.signatures.first().map(String::as_str);
    // Beside a source model, the options are that model's.
    let (is_file, plain) = ([tflite_file(paths[0])?.is_some(), tflite_file(paths[1])?.is_some()], Options::default());
    let load = |side: usize| {
        let own = if is_file[side] && !is_file[1 - side] { &plain } else { options };
        Side::load(paths[side], own, key, given)
    };
    let sides = [load(0)?, load(1)?];
    let names = &sides[0].signature().output_names;
    let places = partners(names, &sides[1].signature().output_names, "output")?;
    let inputs = Inputs::new(&sides, given.data)?;
    // Calibration's small batches take less memory, but it would leave out a last partial one.
    given.data.count(&inputs.signature, Purpose::Inference)?;
    let mut warnings = Vec::new();
    let classes = true_classes(given, &sides, &inputs, &mut warnings)?;
    let truth = classes.as_ref().map_or(&[][..], |classes| &classes.numbers);

    let is_random = sides.each_ref().map(|side| side.program.model().random_outputs().swap_remove(side.index));
    let is_random: Vec<bool> =
        is_random[0].iter().zip(&places).map(|(&own, &place)| own || is_random[1][place]).collect();
    let random_names = names.iter().zip(&is_random).filter(|(_, is_random)| **is_random);
    warnings.extend(random_names.map(|(name, _)| super::incomparable(name)));

    let mut sessions = [sides[0].program.session()?, sides[1].program.session()?];
    let mut tallies = vec![Tally::default(); names.len()];
    let mut kept = Vec::new();
    let mut samples = 0;
    for sample in given.data.samples(&inputs.signature, Purpose::Calibration) {
        let own = inputs.of(&sample?)?;
        // A fused LSTM has a state where its source has none, and its user resets that for each sequence.
        if sides.iter().any(|side| side.program.model().variables.is_empty()) {
            sessions.iter_mut().for_each(|session| session.reset_variables());
        }
        let expected = sides[0].run(&mut sessions[0], &own[0])?;
        let got = sides[1].run(&mut sessions[1], &own[1])?;
        for position in (0..names.len()).filter(|&position| !is_random[position]) {
            let name = &names[position];
            let [expected, got] = [&expected[position], &got[places[position]]];
            if got.shape() != expected.shape() {
                return Err(Error::Options(format!(
                    "output `{name}` is {} in one model and {} in the other",
                    expected.ty(),
                    got.ty()
                )));
            }
            tallies[position].add([expected, got], truth);
        }
        kept.extend((samples < LAYER_SAMPLES).then_some(own));
        samples += 1;
    }
    if samples == 0 {
        return Err(Error::Options("the data holds no sample".into()));
    }
    let compared = tallies.into_iter().zip(names).zip(is_random).filter(|(_, is_random)| !is_random);
    let outputs: Vec<Output> = compared.map(|((own, name), _)| own.finish(name, classes.as_ref())).collect();
    let has_accuracy = outputs.iter().any(|output| output.accuracy.is_some());
    warnings.extend(classes.as_ref().filter(|_| !has_accuracy).map(misfit));
    Ok(Comparison {
        models: paths.map(|path| path.display().to_string()),
        samples,
        labels_from: classes.filter(|_| has_accuracy).map(|classes| classes.origin),
        outputs,
        layers: layers::compare(&sides.each_ref().map(Scope::of), &kept)?,
        warnings,
    })
}

/// Labels that nobody asked for cannot fail the comparison.
fn true_classes(
    given: &Samples<'_>,
    sides: &[Side; 2],
    inputs: &Inputs<'_>,
    warnings: &mut Vec<String>,
) -> Result<Option<Classes>> {
    let names = [&given.labels, &sides[1].labels, &sides[0].labels].into_iter().find(|names| !names.is_empty());
    match given.data.classes(&inputs.signature, given.label_key, names.unwrap_or(&given.labels)) {
        Err(cause) if given.label_key.is_none() && given.labels.is_empty() => {
            warnings.push(format!("there is no accuracy: {cause}"));
            Ok(None)
        }
        classes => classes,
    }
}

fn misfit(Classes { numbers, count, origin }: &Classes) -> String {
    let classes = match count {
        Some(count) => format!("exactly {count} classes"),
        None => format!("the classes {} to {}", numbers.iter().min().unwrap_or(&0), numbers.iter().max().unwrap_or(&0)),
    };
    format!("there is no accuracy: from {origin} come {} labels of {classes}, and no output fits those", numbers.len())
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.layers.is_empty() {
            writeln!(f, "{:>8} {:>12} {:>6} {:>8}  layer", "own dB", "whole run dB", "used", "clipped")?;
        }
        for layer in &self.layers {
            let [own, used] = layer.optional_figures();
            let (running, clipped) = (layer.accumulated_sqnr_db, layer.clipped * 100.0);
            writeln!(f, "{own:>8} {running:>12.1} {used:>6} {clipped:>7.1}%  {} ({})", layer.title(), layer.operator)?;
        }
        write!(f, "on {} samples:", self.samples)?;
        for Output { name, sqnr_db, largest_error, agreement, kl_divergence, accuracy } in &self.outputs {
            write!(f, "\n  {name}: SQNR {sqnr_db:.1} dB, largest error {largest_error:.3e}")?;
            agreement.iter().try_for_each(|share| write!(f, ", top-1 agreement {:.1}%", share * 100.0))?;
            kl_divergence.iter().try_for_each(|nats| write!(f, ", KL divergence {nats:.3e}"))?;
            if let Some(([first, second], origin)) = accuracy.zip(self.labels_from.as_ref()) {
                let [first, second] = [first, second].map(|share| share * 100.0);
                write!(f, "\n    top-1 accuracy {second:.1}%, and {first:.1}% for the reference, by {origin}")?;
            }
        }
        Ok(())
    }
}
