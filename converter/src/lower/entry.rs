//! Lowers each signature: its inputs' types, its body, and its outputs' types.

use xconv_ir::{DType, Dim, Location, Model, Signature, Type, ValueId, invalid, unsupported};

use super::control;
use super::formats::RULES;
use super::infinities::note_masked_extremes;
use super::seeds::review_draws;
use super::walk::{Call, Item, Lowering, Scope, Settings, blockages, require_modest};
use crate::lower::builder::Builder;
use crate::read::source::{self, ElementType, Entry, Module};
use crate::{Error, Obstacle, Obstacles, Result};

const CUTTING_ADVICE: &str = "Leave these nodes out: pass --outputs with the nodes before them or --inputs with their \
    results, or export a signature without them.";
const REWRITING_ADVICE: &str = "Rewrite these steps with other operators, or compute them outside the model.";

/// The core graphs of a module's entries, and warnings for the user.
pub(crate) fn lower(module: &Module, settings: &Settings) -> Result<(Model, Vec<String>)> {
    let names: Vec<&str> = module.entries.iter().flat_map(|entry| &entry.input_names).map(String::as_str).collect();
    if let Some(unknown) = settings.input_shapes.keys().find(|name| !names.contains(&name.as_str())) {
        return Err(Error::Options(format!("--input-shape names {unknown}, but the inputs are: {}", names.join(", "))));
    }
    require_modest(module)?;
    let mut lowering = Lowering::new(module, settings, &RULES);
    let unranked = unranked_inputs(module, settings);
    lowering.assumes_rank.set(!unranked.is_empty());
    let mut signatures = loop {
        let signatures: Vec<_> = module.entries.iter().map(|entry| lowering.entry(entry)).collect::<Result<_>>()?;
        if !lowering.variables.learn_assignments() {
            break signatures;
        }
        lowering.ledger = Default::default();
    };
    let (variables, faults) = lowering.variables.finish(&control::drop_unneeded(&mut signatures));
    faults.into_iter().for_each(|fault| lowering.ledger.insist(fault));
    let obstacles = lowering.ledger.into_obstacles();
    let is_elementwise = |signature: &Signature| {
        let mut ops = signature.graph.nodes.iter().map(|node| &node.op);
        ops.all(|op| op.traits().is_elementwise)
    };
    let needs_rank = || lowering.needs_rank.get() || !obstacles.is_empty() || !signatures.iter().all(is_elementwise);
    let unknown_rank = unranked.first().filter(|_| needs_rank());
    let unknown_rank =
        unknown_rank.map(|name| format!("the shape of {name} is unknown: pass --input-shape {name}=1,…"));
    let missing_shape = lowering.open_input.take().or(unknown_rank);
    if missing_shape.is_some() || !obstacles.is_empty() {
        return Err(refusal(module, obstacles, missing_shape));
    }
    review_draws(&mut signatures, &lowering.caveats);
    signatures.iter().for_each(|signature| note_masked_extremes(&signature.graph, &lowering.caveats));
    let widened: Vec<&str> = lowering.widened.into_inner().into_iter().map(DType::name).collect();
    let warning = (!widened.is_empty()).then(|| format!("{} is computed as float32", widened.join(" and ")));
    let assumed = unranked.iter().map(|name| {
        format!("{name} has no stated rank, so the file declares a vector; resize it, or pass --input-shape")
    });
    let warnings = warning.into_iter().chain(assumed).chain(lowering.caveats.into_warnings()).collect();
    Ok((Model { signatures, variables }, warnings))
}

/// A missing shape may cause any number of obstacles, so then only those are named that no shape would remove.
fn refusal(module: &Module, mut obstacles: Vec<Obstacle>, missing_shape: Option<String>) -> Error {
    let can_cut = module.entries.iter().flat_map(|entry| &entry.body.nodes).any(|node| node.op.starts_with("tf."));
    let advice = if can_cut { CUTTING_ADVICE } else { REWRITING_ADVICE };
    let Some(missing_shape) = missing_shape else { return Error::Obstacles(Obstacles::new(obstacles, advice)) };
    obstacles.retain(|obstacle| obstacle.is_lasting);
    if obstacles.is_empty() {
        return Error::Options(missing_shape);
    }
    Error::Obstacles(Obstacles::new(obstacles, &format!("{advice}\nBesides, {missing_shape}")))
}

/// They are lowered as vectors, which only a model of elementwise operators is allowed to get away with.
fn unranked_inputs<'m>(module: &'m Module, settings: &Settings) -> Vec<&'m String> {
    let inputs = module.entries.iter().flat_map(|entry| entry.input_names.iter().zip(&entry.body.arguments));
    let is_unranked = |(name, argument): &(&String, &source::Definition)| {
        let is_numeric_and_unranked =
            |ty: &source::Type| ty.shape.is_none() && matches!(ty.element, ElementType::Plain(_));
        argument.ty.as_ref().is_none_or(is_numeric_and_unranked) && !settings.input_shapes.contains_key(*name)
    };
    inputs.filter(is_unranked).map(|(name, _)| name).collect()
}

impl Lowering<'_> {
    /// A blocked output is left out, and noted in the ledger.
    fn entry(&self, entry: &Entry) -> Result<Signature> {
        let builder = Builder::default();
        let mut arguments = Vec::new();
        for (name, argument) in entry.input_names.iter().zip(&entry.body.arguments) {
            builder.locate(Location::new(name));
            arguments.push(self.argument(&builder, name, argument.ty.as_ref())?);
        }
        let results = self.region(&builder, self.module, &entry.body, &arguments, None)?;
        let mut outputs = Vec::new();
        for (index, (name, result)) in entry.output_names.iter().zip(&results).enumerate() {
            match blockages(std::slice::from_ref(result))[..] {
                [] => {
                    let declared = entry.output_types.get(index).and_then(Option::as_ref);
                    let output = self.output(&builder, name, result, declared);
                    outputs.push(output.map_err(|error| error.at(format_args!("output {name}")))?);
                }
                ref blockages => blockages.iter().for_each(|&blockage| self.ledger.insist(blockage)),
            }
        }
        Ok(Signature {
            key: entry.key.clone(),
            input_names: entry.input_names.clone(),
            output_names: entry.output_names.clone(),
            graph: builder.finish(outputs),
        })
    }

    fn argument(&self, builder: &Builder, name: &str, declared: Option<&source::Type>) -> Result<Item> {
        let element = declared.map_or(&ElementType::Plain(DType::F32), |ty| &ty.element);
        let (ElementType::Plain(dtype) | ElementType::QuantizedStorage(dtype)) = *element else {
            let cause = unsupported!("TFLite has no kernels for an input of the type {element}");
            let obstacle = Obstacle { is_lasting: true, ..Obstacle::new("input", name, &cause) };
            let blockage = self.ledger.record(Some(obstacle), Vec::new());
            self.ledger.insist(blockage);
            return Ok(Item::Blocked(blockage));
        };
        let shape = input_shape(name, declared.and_then(|ty| ty.shape.as_deref()), self.settings)?;
        if self.settings.closes_sizes && shape.iter().any(|size| size.is_open()) {
            let sizes = sizes_text(&Vec::from_iter(shape.iter().map(|size| size.fixed())));
            let fault = format!("{name} is [{sizes}], and the target needs fixed sizes: pass --input-shape");
            self.open_input.borrow_mut().get_or_insert(fault);
        }
        let input = builder.add_input(Type::new(dtype, shape));
        Ok(Item::Value(builder.cast(input, self.computed_type(element)?)?))
    }

    fn output(
        &self,
        builder: &Builder,
        name: &str,
        result: &Item,
        declared: Option<&ElementType>,
    ) -> xconv_ir::Result<ValueId> {
        if matches!(result, Item::Dead) {
            return Err(invalid!("it is on a branch that is never taken"));
        }
        let node = source::Node::named("xconv.output", Location::new(name));
        builder.locate(node.location.clone());
        let value = Call::new(self, builder, self.module, &node, &[], &Scope::default()).value(result)?;
        match declared {
            Some(&ElementType::Plain(dtype)) if dtype.is_float() && builder.dtype(value) == DType::F32 => {
                builder.cast(value, dtype)
            }
            _ => Ok(value),
        }
    }
}

fn input_shape(name: &str, declared: Option<&[Option<usize>]>, settings: &Settings) -> Result<Vec<Dim>> {
    let sizes: Vec<Option<usize>> = match (declared, settings.input_shapes.get(name)) {
        // Old graphs write an unknown shape as that of a scalar.
        (None | Some([]), Some(given)) => given.clone(),
        (Some(declared), Some(given)) => {
            let agrees = |(a, b): (&Option<usize>, &Option<usize>)| a.is_none() || b.is_none() || a == b;
            if declared.len() != given.len() || !declared.iter().zip(given).all(agrees) {
                let [declared, given] = [declared, given].map(sizes_text);
                return Err(Error::Options(format!("--input-shape gives {name} [{given}], but it is [{declared}]")));
            }
            declared.iter().zip(given).map(|(declared, given)| given.or(*declared)).collect()
        }
        (Some(declared), None) => declared.to_vec(),
        (None, None) => vec![None],
    };
    let sizes: Vec<_> = sizes
        .iter()
        .enumerate()
        .map(|(axis, size)| size.or((settings.closes_sizes && axis == 0).then_some(1)))
        .collect();
    Ok(sizes.into_iter().map(|size| size.map_or_else(Dim::open, Dim::Fixed)).collect())
}

fn sizes_text(sizes: &[Option<usize>]) -> String {
    sizes.iter().map(|size| size.map_or("?".into(), |size| size.to_string())).collect::<Vec<_>>().join(",")
}
