//! Real functions as tables over the stored values.

use super::Affine;

/// From one stored value to another.
pub(super) type Function = Box<dyn Fn(i32) -> i32 + Send + Sync>;

/// 513 samples of a function over the range of int16, with straight lines between them.
pub(super) struct Interpolated(Vec<i32>);

/// Samples in `$float`, whose roundings show in the table. Each sample is moved by half the error of the line at the
/// middle of its step.
macro_rules! sampler {
    ($name:ident, $float:ty) => {
        /// `x` is a scale with its zero point, and `scale` that of the result.
        pub fn $name(x: ($float, i32), scale: $float, function: impl Fn($float) -> $float) -> Self {
            let [first, last] = [i16::MIN, i16::MAX].map(|stored| x.0 * (i32::from(stored) - x.1) as $float);
            let step = (last - first) / 512.0;
            let inverse = 65536.0 / (scale * 32767.0 - scale * -32768.0);
            let at = |index: u16, offset: $float| function(first + <$float>::from(index) * step + offset) * inverse;
            let sample = |index: u16| {
                let own = at(index, 0.0).round();
                let error = ((at(index + 1, 0.0) + own) / 2.0).round() - at(index, step / 2.0).round();
                own - (error / 2.0).round()
            };
            let samples = (0..512).map(sample).chain([(function(last) * inverse).round()]);
            Self(samples.map(|sample| (sample as i16).into()).collect())
        }
    };
}

impl Interpolated {
    sampler!(in_f32, f32);
    sampler!(in_f64, f64);

    pub fn at(&self, x: i32) -> i32 {
        let x = x.clamp(i16::MIN.into(), i16::MAX.into());
        let index = (256 + (x >> 7)) as usize;
        let slope = i32::from((self.0[index + 1] - self.0[index]) as i16);
        self.0[index] + ((slope * (x & 127) + 64) >> 7)
    }
}

/// Exact for 8-bit values, and interpolated for 16-bit ones.
pub(super) fn tabulated([x, out]: [Affine; 2], function: impl Fn(f32) -> f32 + Send + Sync + 'static) -> Function {
    if x.high > u8::MAX.into() {
        let table = Interpolated::in_f32((x.scale, x.zero_point), out.scale, function);
        Box::new(move |stored| table.at(stored))
    } else {
        Box::new(move |stored| out.store((function(x.real(stored)) * (1.0 / out.scale)).round() as i32))
    }
}

/// The logistic function or tanh from int16 to Q0.15. Both read one table of the logistic function at steps of 1/24.
pub(super) fn sigmoid_of_int16(scale: f32, tanh: bool) -> Function {
    let logistic = |step: f64| 65536.0 / (1.0 + (step / -24.0).exp());
    let sample = |step: f64| logistic(step) * 0.75 - logistic(step + 1.0) * 0.25 + logistic(step + 0.5) * 0.5;
    let table: Vec<i64> = (0..255).map(|step| sample(step.into()).round() as i64).chain([65535]).collect();

    let mut factor = f64::from(scale) * 3.0 * 4096.0;
    let mut shift = 0;
    while factor <= 32767.0 / 2.0 && shift <= 30 {
        factor *= 2.0;
        shift += 1;
    }
    let factor = i64::from(factor as i32);
    // tanh(x) is 2 * logistic(2 * x) - 1, so its steps are half as long.
    let bits = if tanh { 8 } else { 9 };
    Box::new(move |stored| {
        let x = (i64::from(stored) * factor + (1 << shift >> 1)) >> shift;
        let index = (x.abs() >> bits) as usize;
        let rest = x.abs() & ((1 << bits) - 1);
        let above = match table.get(index..index + 2) {
            Some(&[low, high]) => (low << bits) + rest * (high - low),
            _ if tanh => 0xffff << 8,
            _ => 0x7fff << 10,
        };
        let result = match (tanh, x >= 0) {
            (true, true) => (above - (1 << 23) + 128) >> 8,
            (true, false) => ((1 << 23) - above + 127) >> 8,
            (false, true) => (above + 512) >> 10,
            (false, false) => ((1 << 25) - above + 511) >> 10,
        };
        result as i32
    })
}
