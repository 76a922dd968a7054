//! Any bytes as a journal, as a stored key, page or head, and as a row or key of every layout.
//!
//! A row that can be read gives the same values once it has been written again.
#![no_main]

use freshet_data::{Keys, Layout, decode_rows};

fn layouts() -> [Layout; 9] {
    let list = |element| Layout::List(Box::new(element));
    let map = list(Layout::Struct(vec![Layout::Text, list(Layout::Wide)]));
    let row = Layout::Struct(vec![Layout::Int, Layout::Bool, Layout::Struct(Vec::new())]);
    [Layout::Bool, Layout::Int, Layout::Float, Layout::Wide, Layout::Text, Layout::Bytes, list(Layout::Text), map, row]
}

fn row(bytes: &[u8]) {
    let mut layouts = layouts();
    for _ in 0..layouts.len() {
        if let Ok(columns) = decode_rows(&mut [bytes, bytes], &layouts[..2]) {
            let keys = Keys::new(&columns, 2);
            let again = Keys::new(&keys.rows.decode(&layouts[..2]).unwrap(), 2);
            assert_eq!((again.rows.get(1), again.hashes[1]), (keys.rows.get(0), keys.hashes[0]));
        }
        layouts.rotate_left(1);
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    row(bytes);
    freshet_state::fuzz::stored(bytes);
});
