//! Functions made ready for their call sites.
//!
//! TensorFlow fixes attributes such as strides inside a function, so a function is copied for each set of `${call.*}`
//! values that it, or a function that it calls, uses.

use std::collections::BTreeMap;

use crate::expand::{CALL_PREFIX, substitute};
use crate::function::names;
use crate::{Function, Library, Origin, Result};

/// One `func.func` in plain MLIR.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Instance {
    /// The function's name, with a number from the second copy on.
    pub symbol: String,
    /// The template line that the first line of `text` came from. The others follow it.
    pub origin: Origin,
    pub text: String,
}

/// The copies that one model needs, each after those that it calls.
#[derive(Debug)]
pub struct Instances<'l> {
    library: &'l Library,
    instances: Vec<Instance>,
    /// For each function, the text of each copy under the function's own name.
    copies: BTreeMap<&'l str, Vec<String>>,
}

impl<'l> Instances<'l> {
    pub fn new(library: &'l Library) -> Self {
        Self { library, instances: Vec::new(), copies: BTreeMap::new() }
    }

    /// The symbol of the copy of `function` for a call site. `keys` gives `${call.KEY}` by `KEY`.
    pub fn symbol(&mut self, function: &'l Function, keys: &[(&str, String)]) -> Result<String> {
        self.copy(function, keys, &mut BTreeMap::new())
    }

    /// The copies so far, oldest first.
    pub fn made(&self) -> &[Instance] {
        &self.instances
    }

    fn copy(
        &mut self,
        function: &'l Function,
        keys: &[(&str, String)],
        symbols: &mut BTreeMap<&'l str, String>,
    ) -> Result<String> {
        for (origin, name) in function.callees() {
            if !symbols.contains_key(name) {
                let callee = self.library.find(name, function.opset());
                let callee = callee.ok_or_else(|| origin.error(format!("the library has no function @{name}")))?;
                let symbol = self.copy(callee, keys, symbols)?;
                symbols.insert(name, symbol);
            }
        }
        let mut text = String::new();
        for (index, line) in function.without_attributes().lines().enumerate() {
            text += &fill(&renamed(line, symbols), keys, &function.origin().below(index))?;
            text.push('\n');
        }

        let name = function.name();
        let copies = self.copies.entry(name).or_default();
        let number = copies.iter().position(|copy| *copy == text).unwrap_or(copies.len());
        let symbol = if number == 0 { name.to_owned() } else { format!("{name}_{number}") };
        if number == copies.len() {
            let named = text.replacen(&format!("@{name}"), &format!("@{symbol}"), 1);
            self.instances.push(Instance { symbol: symbol.clone(), origin: function.origin().clone(), text: named });
            copies.push(text);
        }
        Ok(symbol)
    }
}

fn renamed(line: &str, symbols: &BTreeMap<&str, String>) -> String {
    let mut text = line.to_owned();
    for (at, name) in names(line, '@').collect::<Vec<_>>().into_iter().rev() {
        if let Some(symbol) = symbols.get(name) {
            text.replace_range(at..at + name.len(), symbol);
        }
    }
    text
}

fn fill(line: &str, keys: &[(&str, String)], origin: &Origin) -> Result<String> {
    substitute(line, origin, |key| match keys.iter().find(|(name, _)| key.strip_prefix(CALL_PREFIX) == Some(name)) {
        Some((_, value)) => Ok(Some(value.as_str())),
        None => {
            let known: Vec<&str> = keys.iter().map(|&(name, _)| name).collect();
            Err(origin.error(format!("this call has no `{key}`; it has [{}]", known.join(", "))))
        }
    })
}
