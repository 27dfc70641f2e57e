//! Turns errors and panics into a status and a message.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use xconv_runtime::Error;

#[repr(i32)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Ok = 0,
    Io = 1,
    Invalid = 2,
    Unsupported = 3,
    Mismatch = 4,
    Failed = 5,
    Misuse = 6,
    Bug = 7,
}

pub struct Failure(pub Status, pub String);

pub type Result<T> = std::result::Result<T, Failure>;

pub fn misuse(cause: impl Into<String>) -> Failure {
    Failure(Status::Misuse, cause.into())
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Io { .. } => Status::Io,
            Error::Invalid(_) => Status::Invalid,
            Error::Unsupported(_) => Status::Unsupported,
            Error::Mismatch(_) => Status::Mismatch,
            _ => Status::Failed,
        };
        Self(status, error.to_string())
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

pub fn last_error() -> *const c_char {
    LAST_ERROR.try_with(|text| text.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// C cannot hold a zero in a text.
pub fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// Every exported function that can fail does its work in here, so that no panic reaches C.
pub fn guarded(work: impl FnOnce() -> Result<()>) -> Status {
    let Failure(status, message) = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => return Status::Ok,
        Ok(Err(failure)) => failure,
        Err(panic) => {
            let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Failure(Status::Bug, format!("a bug in xconv: {}", cause.unwrap_or("no message")))
        }
    };
    // A thread that is ending may have lost its storage.
    let _ = LAST_ERROR.try_with(|text| text.replace(c_text(&message)));
    status
}

#[test]
fn a_panic_becomes_a_status() {
    assert_eq!(guarded(|| panic!("oh no")), Status::Bug);
    LAST_ERROR.with_borrow(|text| assert_eq!(&**text, c"a bug in xconv: oh no"));
}
