//! What the command does on a signal. The library installs none of this: a program's signals are its own.

#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr};

/// The path of the partial file, or null. Whoever swaps a pointer out of it owns that string.
static PARTIAL: AtomicPtr<c_char> = AtomicPtr::new(null_mut());

/// While it lives, a signal that ends the command removes the file. The command writes one file at a time.
pub(super) struct Removal;

impl Removal {
    pub fn of(path: &Path) -> Self {
        watch(CString::new(path.as_os_str().as_bytes()).map_or(null_mut(), CString::into_raw));
        Self
    }
}

impl Drop for Removal {
    fn drop(&mut self) {
        watch(null_mut());
    }
}

fn watch(path: *mut c_char) {
    let earlier = PARTIAL.swap(path, SeqCst);
    if !earlier.is_null() {
        // SAFETY: it came from `into_raw`, and the swap made this call its only owner.
        drop(unsafe { CString::from_raw(earlier) });
    }
}

pub(crate) fn install() {
    let handle = |signal: c_int, handler: extern "C" fn(c_int)| {
        // SAFETY: both handlers use nothing but atomics and async-signal-safe calls.
        unsafe {
            // A signal that the caller ignores, as `nohup` does, stays ignored.
            if libc::signal(signal, handler as libc::sighandler_t) == libc::SIG_IGN {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    };
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGXCPU, libc::SIGXFSZ] {
        handle(signal, end);
    }
    handle(libc::SIGBUS, report_truncation);
}

fn remove_partial_file() {
    let path = PARTIAL.swap(null_mut(), SeqCst);
    if !path.is_null() {
        // SAFETY: it is a C string, which no one can free after the swap.
        unsafe { libc::unlink(path) };
    }
}

/// Ends the process by the same signal, so that its caller sees why.
extern "C" fn end(signal: c_int) {
    remove_partial_file();
    // SAFETY: these are async-signal-safe, and take no memory.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

/// Reading a mapped page that its file no longer has raises `SIGBUS`.
extern "C" fn report_truncation(_: c_int) {
    static IS_REPORTED: AtomicBool = AtomicBool::new(false);
    // Other threads may meet the same page. They return, and fault again until the first has ended the process.
    if IS_REPORTED.swap(true, SeqCst) {
        return;
    }
    remove_partial_file();
    for text in ["error: ", super::TRUNCATED, "\n"] {
        // SAFETY: `write` is async-signal-safe, and reads only the text's own bytes.
        unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
    }
    // SAFETY: `_exit` is async-signal-safe, and runs nothing of the interrupted program.
    unsafe { libc::_exit(1) }
}
