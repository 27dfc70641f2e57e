//! Where a command's results and messages go.

use std::io::{self, Write};

/// Results are written to it, and go to standard output. Messages go to standard error.
pub(super) struct Console<'a> {
    pub out: &'a mut dyn Write,
    pub quiet: bool,
    /// Whether any result has been written.
    pub has_written: bool,
}

impl Console<'_> {
    pub fn note(&self, message: impl std::fmt::Display) {
        if !self.quiet {
            tell(message);
        }
    }

    pub fn note_on(&self, data: &crate::Data) {
        data.note().iter().for_each(|note| self.note(note));
    }

    pub fn warn(&self, message: &str) {
        warn(message);
    }
}

impl Write for Console<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.has_written = true;
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

pub(super) fn print_json(console: &mut Console<'_>, value: &impl serde::Serialize) -> anyhow::Result<()> {
    Ok(writeln!(console, "{}", serde_json::to_string_pretty(value)?)?)
}

pub(super) fn warn(message: &str) {
    tell(format_args!("warning: {message}"));
}

/// Unlike `eprintln!`, it does not panic if no one is listening.
pub(super) fn tell(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{message}");
}
