//! Typed access to a node's attributes. One that its rule never looks at is refused, since it could change the result.

use xconv_ir::{DType, Result, invalid, unsupported};

use super::call::Call;
use crate::read::source::{Attribute, Attributes, ElementType, Elements};

pub(in crate::lower) trait FromAttribute<'a>: Sized {
    fn from_attribute(attribute: &'a Attribute) -> Option<Self>;
}

macro_rules! conversions {
    ($($rust:ty: $pattern:pat => $value:expr;)*) => {
        $(impl<'a> FromAttribute<'a> for $rust {
            fn from_attribute(attribute: &'a Attribute) -> Option<Self> {
                if let $pattern = attribute { $value } else { None }
            }
        })*
    };
}

conversions! {
    bool: Attribute::Bool(flag) => Some(*flag);
    i64: Attribute::Int(number) => Some(*number);
    usize: Attribute::Int(number) => usize::try_from(*number).ok();
    f32: Attribute::Float(number) => Some(*number as f32);
    f64: Attribute::Float(number) => Some(*number);
    &'a str: Attribute::Text(text) | Attribute::Function(text) => Some(text);
    &'a ElementType: Attribute::Element(element) => Some(element);
    &'a Elements: Attribute::Elements(elements) => Some(elements);
    &'a Attributes: Attribute::Dictionary(entries) => Some(entries);
}

/// TensorFlow's strings are bytes, which may happen to be text.
impl<'a> FromAttribute<'a> for &'a [u8] {
    fn from_attribute(attribute: &'a Attribute) -> Option<Self> {
        match attribute {
            Attribute::Text(text) => Some(text.as_bytes()),
            Attribute::Binary(bytes) => Some(bytes),
            _ => None,
        }
    }
}

impl<'a> FromAttribute<'a> for &'a Attribute {
    fn from_attribute(attribute: &'a Attribute) -> Option<Self> {
        Some(attribute)
    }
}

impl<'a, T: FromAttribute<'a>> FromAttribute<'a> for Vec<T> {
    fn from_attribute(attribute: &'a Attribute) -> Option<Self> {
        if let Attribute::List(items) = attribute { items.iter().map(T::from_attribute).collect() } else { None }
    }
}

impl<'a, T: FromAttribute<'a>, const N: usize> FromAttribute<'a> for [T; N] {
    fn from_attribute(attribute: &'a Attribute) -> Option<Self> {
        Vec::from_attribute(attribute)?.try_into().ok()
    }
}

impl<'a> Call<'a> {
    pub fn optional<T: FromAttribute<'a>>(&self, name: &str) -> Result<Option<T>> {
        let Some((name, attribute)) = self.node.attributes.get_key_value(name) else { return Ok(None) };
        self.handled.borrow_mut().push(name);
        match (T::from_attribute(attribute), attribute) {
            (Some(value), _) => Ok(Some(value)),
            (None, Attribute::Opaque(what)) => Err(unsupported!("its attribute {name} is {what}")),
            (None, _) => Err(invalid!("its attribute {name} cannot be {attribute:?}")),
        }
    }

    pub fn get<T: FromAttribute<'a>>(&self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| invalid!("its attribute {name} is missing"))
    }

    /// Exports strip the attributes that have their default value.
    pub fn get_or<T: FromAttribute<'a>>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.optional(name)?.unwrap_or(default))
    }

    /// A boolean that defaults to false.
    pub fn flag(&self, name: &str) -> Result<bool> {
        self.get_or(name, false)
    }

    /// A type attribute, as the type that it is computed in.
    pub fn type_or(&self, name: &str, default: DType) -> Result<DType> {
        self.optional(name)?.map_or(Ok(default), |element| self.lowering.computed_type(element))
    }

    /// Dismisses attributes that do not change the result.
    pub fn ignore(&self, names: &[&'a str]) {
        self.handled.borrow_mut().extend(names);
    }

    pub fn ignore_all(&self) {
        self.handled.borrow_mut().extend(self.node.attributes.keys().map(String::as_str));
    }

    pub(super) fn refuse_unhandled_attributes(&self) -> Result<()> {
        let handled = self.handled.borrow();
        let is_unhandled =
            |(name, value): &(&String, &Attribute)| !handled.contains(&name.as_str()) && !is_inert(name, value);
        match self.node.attributes.iter().find(is_unhandled) {
            Some((name, _)) => Err(unsupported!("its attribute {name} is not supported")),
            None => Ok(()),
        }
    }
}

/// Whether an attribute is an annotation, or only repeats the operands' count or types.
fn is_inert(name: &str, value: &Attribute) -> bool {
    let is_type = |value: &Attribute| matches!(value, Attribute::Element(_));
    let states_types = is_type(value) || matches!(value, Attribute::List(items) if items.iter().all(is_type));
    name.starts_with('_')
        || name.contains('.')
        || name == "N"
        || (name.starts_with('T') || name == "Index") && states_types
}
