//! Shows how far a conversion has come.

use std::sync::LazyLock;

use indicatif::{ProgressBar, ProgressStyle};
use xconv_quant::Progress;

use super::console::tell;
use crate::Mode;

/// It draws only on a terminal.
static BAR: LazyLock<ProgressBar> = LazyLock::new(|| {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}, {eta} left");
    ProgressBar::new(0).with_style(style.expect("the template is valid"))
});

pub(super) fn calibrated(done: usize, count: usize) {
    advance("calibrating", done, count);
}

pub(super) fn show(progress: Progress) {
    match progress {
        Progress::Rounded { count, of } => advance("rounding", count, of),
        Progress::Ranked { count, of } => advance("ranking", count, of),
        // These are few and slow, so a log gets them too.
        Progress::Tried { count, of, mode, sqnr_db } => {
            clear();
            tell(format_args!("--min-sqnr: {count} of {of} places in {} give {sqnr_db:.1} dB", Mode::name_of(mode)));
        }
    }
}

pub(super) fn clear() {
    BAR.finish_and_clear();
}

fn advance(step: &'static str, done: usize, count: usize) {
    if BAR.message() != step {
        BAR.reset();
        BAR.set_message(step);
    }
    BAR.set_length(count as u64);
    BAR.set_position(done as u64);
}
