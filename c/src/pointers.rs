//! Checks what can be checked of C's pointers.

use std::ffi::{CStr, c_char};
use std::ptr::NonNull;

use crate::status::{Result, misuse};

pub fn checked<T>(pointer: *const T, what: &str) -> Result<NonNull<T>> {
    let found = NonNull::new(pointer.cast_mut()).ok_or_else(|| misuse(format!("{what} is null")))?;
    if found.is_aligned() { Ok(found) } else { Err(misuse(format!("{what} is not aligned for its type"))) }
}

/// # Safety
/// Unless it is null, `pointer` leads to `count` valid items that stay unchanged for `'a`.
pub unsafe fn slice<'a, T>(pointer: *const T, count: usize, what: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    std::alloc::Layout::array::<T>(count).map_err(|_| misuse(format!("{what} cannot hold {count} items")))?;
    // SAFETY: it is aligned, not null and of a possible size, and the caller vouches for the rest.
    Ok(unsafe { std::slice::from_raw_parts(checked(pointer, what)?.as_ptr(), count) })
}

/// # Safety
/// Unless it is null, `pointer` leads to a text that ends in a zero and stays unchanged for `'a`.
pub unsafe fn text<'a>(pointer: *const c_char, what: &str) -> Result<&'a str> {
    // SAFETY: it is not null, and the caller vouches for the rest.
    let text = unsafe { CStr::from_ptr(checked(pointer, what)?.as_ptr()) };
    text.to_str().map_err(|_| misuse(format!("{what} is not UTF-8")))
}
