//! Tokens: punctuation, words, strings and numbers.

use std::borrow::Cow;

use super::{At, Failure, Parsed, Parser};

#[derive(Clone, Copy)]
pub(super) struct Position {
    offset: usize,
    pub line: usize,
    pub column: usize,
}

impl Position {
    pub const START: Self = Self { offset: 0, line: 1, column: 1 };

    /// The position of a later `offset`.
    pub fn advanced(self, text: &str, offset: usize) -> Self {
        let passed = &text[self.offset..offset];
        match passed.rsplit_once('\n') {
            Some((lines, last)) => {
                Self { offset, line: self.line + 1 + lines.matches('\n').count(), column: 1 + last.chars().count() }
            }
            None => Self { offset, line: self.line, column: self.column + passed.chars().count() },
        }
    }
}

fn continues_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'.')
}

pub(super) fn hex_byte(high: u8, low: u8) -> Option<u8> {
    Some((char::from(high).to_digit(16)? << 4 | char::from(low).to_digit(16)?) as u8)
}

impl<'a> Parser<'a> {
    pub(super) fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    /// Moves past spaces and comments, and returns the offset of the next token.
    pub(super) fn here(&mut self) -> usize {
        loop {
            self.take_while(|byte| byte.is_ascii_whitespace());
            if !self.rest().starts_with("//") {
                return self.at;
            }
            self.take_while(|byte| byte != b'\n' && byte != b'\r');
        }
    }

    /// `belongs` must treat all bytes beyond ASCII alike, so that no character is split.
    pub(super) fn take_while(&mut self, belongs: impl Fn(u8) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest.bytes().position(|byte| !belongs(byte)).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    pub(super) fn peek(&mut self) -> Option<u8> {
        self.here();
        self.rest().bytes().next()
    }

    pub(super) fn sees(&mut self, token: &str) -> bool {
        self.here();
        self.rest().starts_with(token)
    }

    pub(super) fn eat(&mut self, token: &str) -> bool {
        let seen = self.sees(token);
        self.at += if seen { token.len() } else { 0 };
        seen
    }

    pub(super) fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    pub(super) fn expected(&mut self, what: &str) -> Failure {
        let ending = if self.peek().is_none() { ", but the file ends" } else { "" };
        Failure::new(self.at, format!("expected {what}{ending}"))
    }

    /// A bare identifier such as `stablehlo.add`, if one is next.
    pub(super) fn word(&mut self) -> Option<&'a str> {
        self.peek().filter(|&byte| byte.is_ascii_alphabetic() || byte == b'_')?;
        Some(self.take_while(continues_word))
    }

    pub(super) fn eat_word(&mut self, word: &str) -> bool {
        let whole = self.sees(word) && !self.rest().as_bytes().get(word.len()).copied().is_some_and(continues_word);
        whole && self.eat(word)
    }

    /// A name with its leading `%`, `#`, `!` or `^`.
    pub(super) fn name(&mut self, sigil: &str) -> Parsed<&'a str> {
        let start = self.here();
        self.expect(sigil)?;
        if self.take_while(|byte| continues_word(byte) || byte == b'-').is_empty() {
            return Err(Failure::new(start, format!("expected a name after `{sigil}`")));
        }
        Ok(&self.text[start..self.at])
    }

    /// A word or a string.
    pub(super) fn key(&mut self) -> Parsed<String> {
        if self.sees("\"") {
            return Ok(String::from_utf8_lossy(&self.string()?).into_owned());
        }
        self.word().map(str::to_owned).ok_or_else(|| self.expected("a name"))
    }

    pub(super) fn symbol(&mut self) -> Parsed<String> {
        self.expect("@")?;
        self.key()
    }

    /// What stands between two quotes, escapes included.
    pub(super) fn raw_string(&mut self) -> Parsed<&'a str> {
        self.expect("\"")?;
        let rest = self.rest();
        let escaped = |end: usize| rest[..end].bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1;
        let contents = rest.match_indices('"').find(|&(end, _)| !escaped(end)).map(|(end, _)| &rest[..end]);
        let contents = contents.filter(|contents| !contents.contains('\n'));
        let contents = contents.ok_or_else(|| Failure::new(self.at - 1, "the string does not end on its line"))?;
        self.at += contents.len() + 1;
        Ok(contents)
    }

    pub(super) fn string(&mut self) -> Parsed<Cow<'a, [u8]>> {
        let start = self.here();
        let raw = self.raw_string()?;
        if !raw.contains('\\') {
            return Ok(Cow::Borrowed(raw.as_bytes()));
        }
        let (mut rest, mut bytes) = (raw.as_bytes(), Vec::new());
        while !rest.is_empty() {
            let (byte, length) = match *rest {
                [b'\\', b'n', ..] => (Some(b'\n'), 2),
                [b'\\', b't', ..] => (Some(b'\t'), 2),
                [b'\\', byte @ (b'"' | b'\\'), ..] => (Some(byte), 2),
                [b'\\', high, low, ..] => (hex_byte(high, low), 3),
                _ => (Some(rest[0]).filter(|&byte| byte != b'\\'), 1),
            };
            bytes.push(byte.ok_or_else(|| Failure::new(start, "the string has an unknown escape"))?);
            rest = &rest[length..];
        }
        Ok(Cow::Owned(bytes))
    }

    /// The characters of a decimal or hexadecimal number, with its sign.
    pub(super) fn number(&mut self) -> Parsed<&'a str> {
        let start = self.here();
        self.at += usize::from(self.rest().starts_with('-'));
        let digits = self.take_while(|byte| byte.is_ascii_alphanumeric() || byte == b'.');
        if !digits.starts_with(|c: char| c.is_ascii_digit()) {
            self.at = start;
            return Err(self.expected("a number"));
        }
        if digits.ends_with(['e', 'E']) && !digits.starts_with("0x") && self.rest().starts_with(['+', '-']) {
            self.at += 1;
            self.take_while(|byte| byte.is_ascii_digit());
        }
        Ok(&self.text[start..self.at])
    }

    /// A decimal number of type `T`, which messages call `what`.
    pub(super) fn decimal<T: std::str::FromStr>(&mut self, what: &str) -> Parsed<T> {
        let start = self.here();
        let number = self.number().ok().and_then(|number| number.parse().ok());
        number.ok_or_else(|| Failure::new(start, format!("expected {what}")))
    }

    pub(super) fn integer(&mut self) -> Parsed<i64> {
        self.decimal("a 64-bit integer")
    }

    /// Items with commas between them, up to and including `close`.
    pub(super) fn until<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") && !self.sees(close) {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    /// One or more items with commas between them.
    pub(super) fn several<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Items in `brackets`, such as `"[]"`.
    pub(super) fn list<T>(&mut self, brackets: &str, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let (open, close) = brackets.split_at(1);
        self.expect(open)?;
        self.until(close, item)
    }

    /// Moves past the bracket that is next, and all up to its partner.
    pub(super) fn skip_brackets(&mut self) -> Parsed<()> {
        let (start, mut depth) = (self.here(), 0usize);
        loop {
            match self.peek() {
                None => return Err(Failure::new(start, "this bracket is never closed")),
                Some(b'"') => drop(self.raw_string()?),
                Some(_) if self.eat("->") || self.eat(">=") => {}
                Some(byte) => {
                    depth += usize::from(matches!(byte, b'(' | b'[' | b'{' | b'<'));
                    depth = depth.saturating_sub(usize::from(matches!(byte, b')' | b']' | b'}' | b'>')));
                    self.at = self.text.ceil_char_boundary(self.at + 1);
                }
            }
            if depth == 0 {
                return Ok(());
            }
        }
    }

    /// Runs `parse` one level deeper.
    pub(super) fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        let start = self.here();
        self.limits.descend().at(start)?;
        let parsed = parse(self);
        self.limits.ascend();
        parsed
    }

    /// Runs `parse` on the text at `offset`, and comes back.
    pub(super) fn visit<T>(&mut self, offset: usize, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        let origin = std::mem::replace(&mut self.at, offset);
        let parsed = self.nested(parse);
        let read = std::mem::replace(&mut self.at, origin).saturating_sub(offset);
        let value = parsed?;
        self.limits.spend(read).at(origin)?;
        Ok(value)
    }
}
