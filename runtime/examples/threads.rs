//! Shares one model between threads: `cargo run --example threads`.

use std::thread;

use xconv_runtime::ndarray::array;
use xconv_runtime::{Input, Model, Options, Result};

fn main() -> Result<()> {
    let model = Model::from_bytes(include_bytes!("square.tflite"), Options::default())?;
    let serve = |x: f32| {
        let mut interpreter = model.interpreter()?;
        println!("{x} squared is {}", interpreter.run(&[Input::new("x", &array![x])])?.get::<f32>("y")?[0]);
        Ok(())
    };
    thread::scope(|scope| {
        let workers = [2.0, 3.0].map(|x| scope.spawn(move || serve(x)));
        workers.into_iter().try_for_each(|worker| worker.join().expect("no worker panics"))
    })
}
