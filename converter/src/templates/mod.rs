//! Checks that template functions compute the TFLite operators that they claim to become.
//!
//! A body is called as the SavedModel writer calls it, lowered as any TensorFlow graph is, and run on the reference
//! kernels, at a few call sites.

mod site;
mod tensorflow;
#[cfg(test)]
mod tests;
mod trial;

use std::collections::{BTreeMap, BTreeSet};

use xconv_templates::{Function, Library};

use self::trial::Verdict;
use crate::Result;

/// Refuses a user's library if a function is wrong, and returns its warnings otherwise. What is the same as in the
/// built-in library is not evaluated again: a test does that.
pub(crate) fn check(library: &Library) -> Result<Vec<String>> {
    check_changed(library, |function| {
        let namesake = Library::builtin().find(function.name(), function.opset());
        namesake.is_none_or(|builtin| builtin.text() != function.text())
    })
}

/// Checks the functions that are changed, or that call one that is.
fn check_changed(library: &Library, is_changed: impl Fn(&Function) -> bool) -> Result<Vec<String>> {
    library.functions().iter().filter(|function| is_changed(function)).try_for_each(refuse_invented_operators)?;
    let mut unchecked: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
    for function in library.functions() {
        let mut changed = library.with_callees(function);
        changed.retain(|function| is_changed(function));
        if changed.is_empty() {
            continue;
        }
        for site in site::sites(function)? {
            match trial::try_at(library, function, &site)? {
                Verdict::Right => {}
                Verdict::Wrong(cause) => return Err(refusal(function, &changed, &site, &cause).into()),
                Verdict::Unknown(reason) => _ = unchecked.entry(reason).or_default().insert(function.name()),
            }
        }
    }
    let unchecked = unchecked.iter().map(|(reason, names)| unchecked_warning(reason, names));
    Ok(library.warnings().iter().cloned().chain(unchecked).collect())
}

/// Evaluation would miss an operator whose result is unused, and one in a helper that nothing calls.
fn refuse_invented_operators(function: &Function) -> xconv_templates::Result<()> {
    match function.operators().find(|(_, name)| !tensorflow::has_operator(name)) {
        Some((origin, name)) => Err(origin.error(format!("TensorFlow has no operator tf.{name}"))),
        None => Ok(()),
    }
}

/// Cites the user's own line: that of `function` if it is changed, and that of a changed helper if it is not.
fn refusal(function: &Function, changed: &[&Function], site: &site::Site, cause: &str) -> xconv_templates::Error {
    let helpers = changed.iter().filter(|helper| helper.name() != function.name());
    let helpers: Vec<String> = helpers.map(|helper| format!("@{} of {}", helper.name(), helper.origin())).collect();
    let through = if helpers.is_empty() { String::new() } else { format!(". It calls {}", helpers.join(", ")) };
    changed[0].origin().error(format!(
        "@{} of the {} opset does not compute {}: with {}, {cause}{through}",
        function.name(),
        function.opset(),
        site.operator,
        site.description
    ))
}

fn unchecked_warning(reason: &str, names: &BTreeSet<&str>) -> String {
    let first = names.first().unwrap_or(&"");
    let subject = match names.len() {
        1 => format!("@{first} is"),
        count => format!("@{first} and {} more functions are", count - 1),
    };
    format!("{subject} used unchecked, since xconv cannot evaluate {reason}")
}
