//! The order of names, and lists of them in messages.

use std::cmp::Ordering;

const SHOWN: usize = 12;

/// Compares runs of digits as numbers, so that `output_2` comes before `output_10`.
pub(crate) fn natural_order(a: &str, b: &str) -> Ordering {
    fn runs(name: &str) -> impl Iterator<Item = (&[u8], usize, &[u8])> {
        name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(|run| {
            let digits = &run[run.iter().take_while(|&&byte| byte == b'0').count()..];
            if run[0].is_ascii_digit() { (&b"0"[..], digits.len(), digits) } else { (run, 0, &[][..]) }
        })
    }
    runs(a).cmp(runs(b)).then_with(|| a.cmp(b))
}

/// `'a', 'b'`, cut short if there are many.
pub(super) fn list(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut names = names.into_iter();
    let shown: Vec<String> = names.by_ref().take(SHOWN).map(|name| format!("'{}'", name.as_ref())).collect();
    match names.count() {
        0 if shown.is_empty() => "none".to_owned(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The few names that share the most letter pairs with `wanted`, best first.
pub(super) fn nearest<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let wanted = wanted.to_lowercase();
    let pairs: std::collections::HashSet<&[u8]> = wanted.as_bytes().windows(2).collect();
    let mut scored: Vec<(usize, &str)> = names
        .map(|name| {
            let shared = name.to_lowercase().as_bytes().windows(2).filter(|pair| pairs.contains(pair)).count();
            (200 * shared.min(pairs.len()) / (name.len() + wanted.len()).max(1), name)
        })
        .filter(|&(percent, _)| percent >= 30)
        .collect();
    scored.sort_by_key(|&(percent, _)| std::cmp::Reverse(percent));
    scored.into_iter().take(3).map(|(_, name)| name).collect()
}
