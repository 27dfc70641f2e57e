//! A unified diff of two graphs that names the layers, which the stored text leaves out.

use std::path::Path;

use diffy::Line;

/// `with_names` is `now`, line for line, with each layer's name after it.
pub(super) fn diff(path: &Path, stored: &str, now: &str, with_names: &str) -> String {
    let named: Vec<&str> = with_names.lines().collect();
    let mut text = format!("--- {}\n+++ now\n", path.display());
    for hunk in diffy::create_patch(stored, now).hunks() {
        text += &format!("@@ -{} +{} @@\n", hunk.old_range(), hunk.new_range());
        let mut current = named.iter().skip(hunk.new_range().start().saturating_sub(1));
        for line in hunk.lines() {
            let (sign, shown) = match line {
                Line::Delete(own) => ('-', own),
                Line::Context(own) => (' ', current.next().unwrap_or(own)),
                Line::Insert(own) => ('+', current.next().unwrap_or(own)),
            };
            text += &format!("{sign}{}\n", shown.trim_end());
        }
    }
    text
}
