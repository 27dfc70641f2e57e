//! `xconv bench`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context;
use serde::Serialize;
use xconv_ir::{Signature, Tensor, Type};
use xconv_runtime::{Program, Session};

use super::execution::Execution;
use crate::data::{Data, Purpose};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    #[command(flatten)]
    execution: Execution,
    /// How long to go on timing
    #[arg(long, value_name = "S", default_value = "1", value_parser = seconds)]
    seconds: Duration,
    /// Time the first of these samples [default: random numbers, with 1 for each open size]
    #[arg(short, long, value_name = "DATA")]
    input: Option<PathBuf>,
    /// Also give the time, GMAC/s, GB/s and kernel of each layer, from as many seconds again
    #[arg(long)]
    profile: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

const EXAMPLES: &str = "Examples:
  xconv bench model.tflite --rounding fast --threads 2
  xconv bench model.tflite --profile";

fn seconds(text: &str) -> Result<Duration, String> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or_else(|| "expected a number of seconds, such as 0.5".to_owned())
}

/// A median needs a few runs, however slow they are. The most bounds the memory that holds their times.
const RUNS: std::ops::Range<usize> = 3..10_000_000;
const MAX_PROFILED_RUNS: usize = 1000;

#[derive(Serialize)]
struct Report {
    median_ms: f64,
    min_ms: f64,
    p90_ms: f64,
    /// The first inference, which plans and packs the weights. It is not among the `runs`.
    first_ms: f64,
    runs: usize,
    threads: usize,
    isa: &'static str,
    rounding: &'static str,
    arena_bytes: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    layers: Option<Vec<LayerTime>>,
}

#[derive(Serialize)]
struct LayerTime {
    name: String,
    operator: String,
    kernel: &'static str,
    output: String,
    multiply_adds: u64,
    median_ms: f64,
    gmac_per_second: Option<f64>,
    /// Of its operands and results, as the file stores them.
    gb_per_second: Option<f64>,
}

pub(super) fn run(args: Args, out: &mut dyn Write) -> anyhow::Result<()> {
    let (program, index) = args.execution.load()?;
    let signature = &program.model().signatures[index];
    let place = || args.execution.model.display().to_string();
    let inputs = match &args.input {
        Some(path) => {
            let data = Data::open(path)?.for_file(
                &crate::files::map(&args.execution.model)?,
                signature,
                &Default::default(),
            )?;
            let first = data.samples(signature, Purpose::Calibration).next();
            first.with_context(|| format!("{}: there is no sample", path.display()))??
        }
        None => made_up(signature).with_context(place)?,
    };
    let report = measure(&program, index, &inputs, &args).with_context(|| match args.input {
        Some(_) => place(),
        None => format!("{}, on random inputs (--input gives real ones)", place()),
    })?;
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?;
    } else {
        report.print(out)?;
    }
    Ok(())
}

/// Plain integers are 0 or 1, which suits an index or a mask.
fn made_up(signature: &Signature) -> xconv_ir::Result<Vec<Tensor>> {
    let mut state = 1u32;
    let mut tensor = |ty: &Type| {
        let shape: Vec<usize> = ty.shape.iter().map(|dim| dim.fixed().unwrap_or(1)).collect();
        let (range, whole) = (if ty.quantization.is_some() { 128.0 } else { 2.0 }, !ty.dtype.is_float());
        let draw = |_| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let value = (state >> 8) as f32 / (1 << 24) as f32 * range;
            if whole { value.floor() } else { value }
        };
        let values = (0..Tensor::allowed_len(xconv_ir::DType::F64, &shape)?).map(draw).collect();
        Ok(Tensor::new::<f32>(&shape, values).cast(ty.dtype))
    };
    signature.graph.inputs.iter().map(|&id| tensor(&signature.graph[id].ty)).collect()
}

fn measure(program: &Program, index: usize, inputs: &[Tensor], args: &Args) -> xconv_ir::Result<Report> {
    let mut session = program.session()?;
    let mut timed = || {
        let start = Instant::now();
        session.invoke(index, inputs).map(|_| start.elapsed())
    };
    let first = timed()?;
    let mut times = repeat(args.seconds, RUNS.end, timed)?;
    times.sort_unstable();
    let options = program.options();
    let shapes: Vec<Vec<usize>> = inputs.iter().map(|input| input.shape().to_vec()).collect();
    Ok(Report {
        median_ms: milliseconds(times[times.len() / 2]),
        min_ms: milliseconds(times[0]),
        p90_ms: milliseconds(times[times.len() * 9 / 10]),
        first_ms: milliseconds(first),
        runs: times.len(),
        threads: options.threads.get(),
        isa: options.isa.name(),
        rounding: options.rounding.name(),
        arena_bytes: program.arena_bytes(index, &shapes)?,
        layers: args.profile.then(|| profile(&mut session, index, inputs, args.seconds)).transpose()?,
    })
}

fn profile(
    session: &mut Session,
    index: usize,
    inputs: &[Tensor],
    length: Duration,
) -> xconv_ir::Result<Vec<LayerTime>> {
    let layers = session.profile(index, inputs)?;
    let times = || Ok(session.profile(index, inputs)?.iter().map(|layer| layer.time).collect::<Vec<_>>());
    let runs = repeat(length, MAX_PROFILED_RUNS, times)?;
    let summary = |(position, layer): (usize, xconv_runtime::LayerProfile)| {
        let mut times: Vec<Duration> = runs.iter().map(|run| run[position]).collect();
        let median = *times.select_nth_unstable(runs.len() / 2).1;
        let counted = layer.multiply_adds > 0 && !median.is_zero();
        LayerTime {
            name: layer.location.to_string(),
            operator: layer.operator,
            kernel: layer.kernel,
            output: layer.output.map(|ty| ty.to_string()).unwrap_or_default(),
            multiply_adds: layer.multiply_adds,
            median_ms: milliseconds(median),
            gmac_per_second: counted.then(|| layer.multiply_adds as f64 / median.as_nanos() as f64),
            gb_per_second: counted.then(|| layer.bytes as f64 / median.as_nanos() as f64),
        }
    };
    Ok(layers.into_iter().enumerate().map(summary).collect())
}

fn repeat<T>(length: Duration, most: usize, mut once: impl FnMut() -> xconv_ir::Result<T>) -> xconv_ir::Result<Vec<T>> {
    let (start, mut results) = (Instant::now(), Vec::new());
    while results.len() < RUNS.start || (start.elapsed() < length && results.len() < most) {
        results.push(once()?);
    }
    Ok(results)
}

fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

impl Report {
    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        if let Some(layers) = &self.layers {
            print_layers(layers, out)?;
        }
        let Self { median_ms, min_ms, p90_ms, first_ms, runs, threads, isa, rounding, arena_bytes, .. } = self;
        writeln!(out, "median {median_ms:.4} ms over {runs} runs (fastest {min_ms:.4}, 90th percentile {p90_ms:.4})")?;
        writeln!(out, "first run {first_ms:.2} ms, with planning and packing; arena {arena_bytes} bytes")?;
        writeln!(out, "{isa}, {rounding} rounding, {threads} thread{}", if *threads == 1 { "" } else { "s" })
    }
}

fn print_layers(layers: &[LayerTime], out: &mut dyn Write) -> io::Result<()> {
    let total: f64 = layers.iter().map(|layer| layer.median_ms).sum();
    let rate = |rate: Option<f64>| rate.map(|rate| format!("{rate:.1}")).unwrap_or_default();
    let row = |layer: &LayerTime| {
        [
            format!("{:.1}", layer.median_ms * 1e3),
            format!("{:.1}%", 100.0 * layer.median_ms / total.max(f64::MIN_POSITIVE)),
            rate(layer.gmac_per_second),
            rate(layer.gb_per_second),
            layer.operator.clone(),
            layer.kernel.to_owned(),
            layer.output.clone(),
            layer.name.escape_debug().to_string(),
        ]
    };
    let heading = ["µs", "share", "GMAC/s", "GB/s", "operator", "kernel", "output", "name"].map(str::to_owned);
    let rows: Vec<[String; 8]> = std::iter::once(heading).chain(layers.iter().map(row)).collect();
    let [a, b, c, d, e, f, g] =
        std::array::from_fn(|i| rows.iter().map(|row| row[i].chars().count()).fold(0, usize::max));
    for [time, share, products, bytes, operator, kernel, output, name] in &rows {
        writeln!(
            out,
            "{time:>a$}  {share:>b$}  {products:>c$}  {bytes:>d$}  {operator:e$}  {kernel:f$}  {output:g$}  {name}"
        )?;
    }
    writeln!(out)
}
