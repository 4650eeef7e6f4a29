//! Templates, and the YAML that they give. Whatever is read must read the same after it was written.

#![no_main]

use brine_render::yaml::{self, Flow, Layout};
use brine_render::{Jinja, python};

libfuzzer_sys::fuzz_target!(|text: &str| {
    brine_render::uses(text);
    let rendered = Jinja::render_alone("fuzz", text).unwrap_or_default();
    for data in [text, &rendered]
        .into_iter()
        .filter_map(|text| yaml::load("fuzz", text).ok())
    {
        for flow in [Flow::All, Flow::None] {
            let layout = Layout {
                flow,
                sorts_keys: Some(false),
                ..Layout::default()
            };
            if let Ok(written) = layout.dump(&data) {
                let again = yaml::load("written", &(written.clone() + "\n")).expect(&written);
                assert_eq!(python::repr(&again), python::repr(&data), "{written}");
            }
        }
    }
});
