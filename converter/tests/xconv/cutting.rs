//! Every name that xconv prints is a place to cut.

use crate::support::Folder;

fn layers(folder: &Folder, model: &str) -> Vec<String> {
    let inspected = folder.json(&format!("inspect {model} --graph --json"));
    let nodes = inspected["graphs"][0]["nodes"].as_array().unwrap();
    nodes.iter().map(|node| node["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_two_halves_of_a_model_make_the_whole() {
    let folder = Folder::new();
    folder.succeeds("convert @digits/saved_model -o whole.tflite");
    for model in ["@digits/saved_model", "whole.tflite"] {
        let names = layers(&folder, model);
        names.iter().for_each(|name| drop(folder.succeeds(&format!("check {model} --outputs {name}"))));
        let middle = names.iter().find(|name| name.contains("max_pooling2d")).unwrap();
        folder.succeeds(&format!("convert {model} -o first.tflite --outputs {middle}"));
        folder.succeeds(&format!("convert {model} -o second.tflite --inputs {middle}"));
        folder.succeeds("run first.tflite -i @digits/test.npz -o middle.npz");
        folder.succeeds("run second.tflite -i middle.npz -o halves.npz");
        folder.succeeds("run whole.tflite -i @digits/test.npz -o whole.npz");
        assert!(folder.read("halves.npz") == folder.read("whole.npz"), "{model}");
        folder.refuses(&format!("check {model} --inputs functional/conv2d_1/convolution"), "the outputs also need");
        folder.refuses(&format!("check {model} --outputs absent"), "no tensor 'absent'");
    }
}

#[test]
fn a_name_inside_a_loop_is_refused_as_that() {
    let folder = Folder::new();
    let inspected = folder.json("inspect @control/loop.pb --graph --json");
    let mut nodes = inspected["graphs"][0]["nodes"].as_array().unwrap().iter();
    let inner = nodes.find_map(|node| node["regions"][1]["nodes"][0]["name"].as_str()).unwrap();
    folder.refuses(&format!("check @control/loop.pb --outputs {inner}"), "inside the loop");
}
