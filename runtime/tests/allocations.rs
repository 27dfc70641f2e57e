//! Counts the allocations of runs after the first. The count covers every thread, so this program has one test.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs;
use std::hint::black_box;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use xconv_runtime::ndarray::ArrayD;
use xconv_runtime::{Element, Input, InputView, Isa, Model, Options, Rounding};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/converted");

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the caller's promises are those that `System` asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `alloc` took the block from `System`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations_of(work: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.load(Relaxed);
    work();
    ALLOCATIONS.load(Relaxed) - before
}

fn check<T: Element + From<i8> + PartialEq>(model: &Model, path: &Path) {
    let signature = model.signatures().remove(0);
    let shape: Vec<usize> = signature.inputs[0].shape.iter().map(|size| size.unwrap()).collect();
    let [first, second] = [1, 2].map(|value| [Input::new("x", &ArrayD::from_elem(&shape[..], T::from(value)))]);
    let mut interpreter = model.interpreter().unwrap();
    let mut run = |inputs: &[Input]| {
        let outputs = interpreter.run(inputs).unwrap();
        for output in &signature.outputs {
            black_box(outputs.get::<T>(&output.name).unwrap());
        }
    };
    assert!(allocations_of(|| run(&first)) > 0, "the first run plans, so the counter must move");
    // A worker allocates as its thread starts, which may be after the first run. One round without any is the proof.
    let is_quiet = (0..3).any(|_| allocations_of(|| run(&second)) + allocations_of(|| run(&first)) == 0);
    assert!(is_quiet, "later runs of {} allocate: {model:?}", path.display());

    let array = ArrayD::from_elem(&shape[..], T::from(1));
    let name = &signature.outputs[0].name;
    let expected = interpreter.run(&first).unwrap().get::<T>(name).unwrap().to_owned();
    let borrowed = || {
        let inputs = [InputView::new("x", &array).unwrap()];
        let outputs = interpreter.run_borrowed(&inputs).unwrap();
        assert!(outputs.get::<T>(name).unwrap().as_slice() == expected.as_slice());
    };
    assert_eq!(allocations_of(borrowed), 0, "a borrowed input of {} allocates", path.display());
}

#[test]
fn later_runs_allocate_nothing() {
    let files = fs::read_dir(FOLDER).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = files.filter(|path| path.extension() == Some("tflite".as_ref())).collect();
    assert!(!paths.is_empty());
    let shared = Options::default().with_threads(NonZeroUsize::new(2).unwrap()).with_rounding(Rounding::Fast);
    for path in &paths {
        for options in [Options::default(), Options::default().with_isa(Isa::PORTABLE), shared] {
            let model = Model::open(path, options).unwrap();
            match model.signatures()[0].inputs[0].dtype {
                "int8" => check::<i8>(&model, path),
                "int16" => check::<i16>(&model, path),
                _ => check::<f32>(&model, path),
            }
        }
    }
}
