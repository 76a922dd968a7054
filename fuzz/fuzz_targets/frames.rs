//! Frames between workers. The input is laid over a sound frame with XOR, since Arrow's messages are full of offsets that
//! no insertion survives; it is also read as a frame by itself.
//!
//! A batch that is accepted can be read to its last value.
#![no_main]

use freshet_data::{ChangeBatch, ChangeKind, Keys, Layout, decode_rows};
use freshet_plan::proto::Frame;
use freshet_plan::proto::frame::Kind;
use freshet_worker::{decode_batch, encode_batch};
use prost::Message;

/// One column of this layout, with a value and a NULL.
fn sound_frame(choice: u8) -> Vec<u8> {
    let entries = Layout::List(Box::new(Layout::Struct(vec![Layout::Text, Layout::Bool])));
    let (layout, value): (_, &[u8]) = match choice % 5 {
        0 => (Layout::Int, b"\x04abcd"),
        1 => (Layout::Wide, b"\x04abcd"),
        2 => (Layout::Text, b"\x03abc"),
        3 => (Layout::Bool, b"\x01"),
        _ => (entries, b"\x02\x00\x01a\x01\x00\x01b\xff"),
    };
    let batch = ChangeBatch::new(decode_rows(&mut [value, &[]], &[layout]).unwrap(), ChangeKind::ALL[1..3].to_vec());
    Frame { channel: 1, kind: Some(Kind::Batch(encode_batch(&batch).unwrap())) }.encode_to_vec()
}

fn receive(frame: &[u8]) {
    if let Ok(Frame { kind: Some(Kind::Batch(batch)), .. }) = Frame::decode(frame)
        && let Ok(batch) = decode_batch(batch)
        // Rows without values take no bytes, however many they are.
        && batch.len() < 1 << 20
    {
        Keys::new(batch.columns(), batch.len());
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    receive(input);
    let Some((&choice, changes)) = input.split_first() else { return };
    let mut frame = sound_frame(choice);
    frame.iter_mut().zip(changes).for_each(|(byte, change)| *byte ^= change);
    receive(&frame);
});
