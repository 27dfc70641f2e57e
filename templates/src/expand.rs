//! The template language: `let`, `for`, `parameters` and `${key}`, around `func.func` definitions.

use std::sync::Arc;

use crate::{Origin, Result};

pub(crate) const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_NESTING: usize = 16;
const MAX_STEPS: usize = 100_000;
const MAX_FUNCTIONS: usize = 4096;
const MAX_EXPANDED_BYTES: usize = 16 << 20;
const MAX_LINE_BYTES: usize = 16 << 10;

/// The key of a function's generated name, which is known only once its attributes are expanded.
pub(crate) const NAME_KEY: &str = "name";
/// The prefix of the keys that each call site fills in.
pub(crate) const CALL_PREFIX: &str = "call.";

/// One function's text. Substitution keeps the lines, so `origin` locates each of them.
pub(crate) struct Expanded {
    pub origin: Origin,
    pub text: String,
}

pub(crate) fn expand(file: &str, text: &str) -> Result<Vec<Expanded>> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mut parser =
        Parser { file: file.into(), lines: text.lines().flat_map(|line| line.split('\r')).collect(), next: 0 };
    let items = parser.block(None, 0)?;
    let mut expander = Expander::default();
    expander.block(&items)?;
    Ok(expander.functions)
}

enum Item<'t> {
    Let {
        origin: Origin,
        key: &'t str,
        value: &'t str,
    },
    /// `for` is a table of one column.
    Table {
        keys: Vec<&'t str>,
        rows: Vec<Row<'t>>,
        body: Vec<Item<'t>>,
    },
    Function {
        origin: Origin,
        lines: Vec<&'t str>,
    },
}

struct Row<'t> {
    origin: Origin,
    cells: Vec<&'t str>,
}

struct Parser<'t> {
    file: Arc<str>,
    lines: Vec<&'t str>,
    next: usize,
}

impl<'t> Parser<'t> {
    /// The next line that holds more than a comment.
    fn statement(&mut self) -> Option<(Origin, &'t str)> {
        while let Some(line) = self.lines.get(self.next) {
            self.next += 1;
            let code = without_comment(line).trim();
            if !code.is_empty() {
                return Some((Origin { file: Arc::clone(&self.file), line: self.next }, code));
            }
        }
        None
    }

    fn block(&mut self, opened: Option<&Origin>, depth: usize) -> Result<Vec<Item<'t>>> {
        let mut items = Vec::new();
        while let Some((origin, code)) = self.statement() {
            if depth > MAX_NESTING {
                return Err(origin.error(format!("blocks nest deeper than the limit of {MAX_NESTING}")));
            }
            items.push(match code.split([' ', '\t', '[']).next() {
                Some("}") if code == "}" && opened.is_some() => return Ok(items),
                Some("let") => definition(origin, code)?,
                Some("for") => self.for_loop(&origin, code, depth)?,
                Some("parameters") => self.table(&origin, code, depth)?,
                Some("func.func") => self.function(origin)?,
                _ => {
                    let expected = "expected `let`, `for`, `parameters[` or `func.func`";
                    return Err(origin.error(format!("{expected}, found `{code}`")));
                }
            });
        }
        opened.map_or(Ok(items), |origin| Err(origin.error("this block has no closing `}`")))
    }

    fn for_loop(&mut self, origin: &Origin, code: &'t str, depth: usize) -> Result<Item<'t>> {
        let parts = || {
            let (key, list) = code.strip_prefix("for")?.split_once(" in")?;
            Some((key, list.strip_suffix('{')?.trim().strip_prefix('[')?.strip_suffix(']')?))
        };
        let (key, list) = parts().ok_or_else(|| origin.error("expected `for KEY in [A, B] {` on one line"))?;
        let values = list.split(',').map(|value| value.trim().trim_matches('"')).filter(|value| !value.is_empty());
        let rows = values.map(|value| Row { origin: origin.clone(), cells: vec![value] }).collect();
        Ok(Item::Table { keys: vec![new_key(origin, key)?], rows, body: self.block(Some(origin), depth + 1)? })
    }

    fn table(&mut self, origin: &Origin, code: &str, depth: usize) -> Result<Item<'t>> {
        if !is_spelled(code, "parameters[") {
            return Err(origin.error("expected `parameters[` on a line of its own"));
        }
        let mut next = || self.statement().ok_or_else(|| origin.error("this table has no closing `] {`"));
        let (at, header) = next()?;
        let keys = header.split('|').map(|key| new_key(&at, key)).collect::<Result<Vec<_>>>()?;
        let mut rows = Vec::new();
        loop {
            let (at, code) = next()?;
            if is_spelled(code, "]{") {
                break;
            }
            let cells: Vec<&str> = code.split('|').map(str::trim).collect();
            if cells.len() != keys.len() {
                return Err(at.error(format!(
                    "this row has {} cells, but the table has {} keys",
                    cells.len(),
                    keys.len()
                )));
            }
            rows.push(Row { origin: at, cells });
        }
        Ok(Item::Table { keys, rows, body: self.block(Some(origin), depth + 1)? })
    }

    /// A function ends at the first lone `}` that balances its braces.
    fn function(&mut self, origin: Origin) -> Result<Item<'t>> {
        let first = self.next - 1;
        let mut open = 0isize;
        for (index, line) in self.lines.iter().enumerate().skip(first) {
            open += braces_opened(line);
            let code = without_comment(line).trim();
            if index > first && code.starts_with("func.func") {
                break;
            }
            if open <= 0 && code == "}" {
                self.next = index + 1;
                return Ok(Item::Function { origin, lines: self.lines[first..=index].to_vec() });
            }
        }
        Err(origin.error("this function has no closing `}` on a line of its own, or its braces do not balance"))
    }
}

fn definition(origin: Origin, code: &str) -> Result<Item<'_>> {
    let (key, value) = code["let".len()..].split_once('=').ok_or_else(|| origin.error("expected `let KEY = TEXT`"))?;
    Ok(Item::Let { key: new_key(&origin, key)?, value: value.trim(), origin })
}

/// How many more braces the line opens than it closes.
fn braces_opened(line: &str) -> isize {
    unquoted(line).map(|(_, c)| isize::from(c == '{') - isize::from(c == '}')).sum()
}

/// Whether `code` is `spelling`, with any spaces in it.
fn is_spelled(code: &str, spelling: &str) -> bool {
    code.chars().filter(|c| !c.is_whitespace()).eq(spelling.chars())
}

fn new_key<'t>(origin: &Origin, key: &'t str) -> Result<&'t str> {
    let key = key.trim();
    if key.is_empty() || !key.chars().all(is_name_char) {
        Err(origin.error(format!("`{key}` is not a key: use letters, digits, `_` and `.`")))
    } else if is_filled_later(key) {
        Err(origin.error(format!("the key `{key}` is reserved")))
    } else {
        Ok(key)
    }
}

/// Whether the key gets its value after expansion: from the attributes, or from a call site.
fn is_filled_later(key: &str) -> bool {
    key == NAME_KEY || key.starts_with(CALL_PREFIX)
}

pub(crate) fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '.'
}

/// The characters of a line that are outside strings and before any comment, with their offsets.
pub(crate) fn unquoted(line: &str) -> impl Iterator<Item = (usize, char)> {
    outside_strings(line).take_while(|&(at, _)| !line[at..].starts_with("//"))
}

fn outside_strings(line: &str) -> impl Iterator<Item = (usize, char)> {
    let mut quoted = false;
    let mut escaped = false;
    line.char_indices().filter(move |&(_, c)| {
        let is_quote = c == '"' && !escaped;
        escaped = quoted && c == '\\' && !escaped;
        quoted ^= is_quote;
        !quoted && !is_quote
    })
}

pub(crate) fn without_comment(line: &str) -> &str {
    outside_strings(line).find(|&(at, _)| line[at..].starts_with("//")).map_or(line, |(at, _)| &line[..at])
}

/// Replaces each `${key}`, innermost first. A key for which `value` gives `Ok(None)` stays as it is.
pub(crate) fn substitute<'v>(
    line: &str,
    origin: &Origin,
    value: impl Fn(&str) -> Result<Option<&'v str>>,
) -> Result<String> {
    let mut text = String::new();
    let mut starts = Vec::new();
    for c in line.chars() {
        if c == '{' && text.ends_with('$') {
            starts.push(text.len() - 1);
        }
        text.push(c);
        if c == '}'
            && let Some(start) = starts.pop()
            && let Some(value) = value(&text[start + 2..text.len() - 1])?
        {
            text.replace_range(start.., value);
        }
        if text.len() > MAX_LINE_BYTES {
            return Err(origin.error(format!("this line expands past the limit of {} KiB", MAX_LINE_BYTES >> 10)));
        }
    }
    if starts.is_empty() { Ok(text) } else { Err(origin.error("a `${` has no closing `}`")) }
}

#[derive(Default)]
struct Expander<'t> {
    scope: Vec<(&'t str, String)>,
    functions: Vec<Expanded>,
    steps: usize,
    bytes: usize,
}

impl<'t> Expander<'t> {
    fn block(&mut self, items: &[Item<'t>]) -> Result<()> {
        for item in items {
            match item {
                Item::Let { origin, key, value } => self.bind(key, value, origin)?,
                Item::Table { keys, rows, body } => {
                    for row in rows {
                        let outer = self.scope.len();
                        for (key, cell) in keys.iter().zip(&row.cells) {
                            self.bind(key, cell, &row.origin)?;
                        }
                        self.block(body)?;
                        self.scope.truncate(outer);
                    }
                }
                Item::Function { origin, lines } => self.function(origin, lines)?,
            }
        }
        Ok(())
    }

    fn bind(&mut self, key: &'t str, value: &str, origin: &Origin) -> Result<()> {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            return Err(origin.error(format!("the file binds keys more than the limit of {MAX_STEPS} times")));
        }
        let value = self.line(value, origin)?;
        self.scope.push((key, value));
        Ok(())
    }

    fn function(&mut self, origin: &Origin, lines: &[&str]) -> Result<()> {
        if self.functions.len() == MAX_FUNCTIONS {
            return Err(origin.error(format!("the file expands past the limit of {MAX_FUNCTIONS} functions")));
        }
        let indent = &lines[0][..lines[0].len() - lines[0].trim_start().len()];
        let mut text = String::new();
        for (index, line) in lines.iter().enumerate() {
            let line = line.strip_prefix(indent).unwrap_or(line);
            text += self.line(without_comment(line), &origin.below(index))?.trim_end();
            text.push('\n');
        }
        self.functions.push(Expanded { origin: origin.clone(), text });
        Ok(())
    }

    fn line(&mut self, line: &str, origin: &Origin) -> Result<String> {
        let text = substitute(line, origin, |key| match self.scope.iter().rfind(|(name, _)| *name == key) {
            Some((_, value)) => Ok(Some(value.as_str())),
            None if is_filled_later(key) => Ok(None),
            None => Err(origin.error(format!("no `let`, `for` or `parameters` defines the key `{key}`"))),
        })?;
        self.bytes += text.len().max(line.len()) + 1;
        if self.bytes > MAX_EXPANDED_BYTES {
            return Err(origin.error(format!("the file expands past the limit of {} MiB", MAX_EXPANDED_BYTES >> 20)));
        }
        Ok(text)
    }
}
