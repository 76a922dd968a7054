//! The fuzz targets' way to the readers of what is stored.

use crate::frozen::take_entry;
use crate::layout::{TABLE_PREFIX, Value, hash_of};
use crate::page::Page;
use crate::{Cell, journal, lists, maps};

/// Reads `bytes` as a value of each kind, and as a journal of such values.
pub fn stored(bytes: &[u8]) {
    value(bytes);
    drop(journal::read_from(bytes, 64, |changes| {
        for table in changes.tables {
            for mut block in table.blocks.iter().map(Vec::as_slice) {
                while let Some((key, stored)) = take_entry(&mut block) {
                    let key = [&table.prefix[..], key].concat();
                    (key.len() >= TABLE_PREFIX).then(|| hash_of(&key));
                    Value::read(stored).into_iter().for_each(|stored| value(stored.bytes));
                }
            }
        }
        Ok(())
    }));
}

fn value(bytes: &[u8]) {
    let mut saved = Vec::new();
    maps::Head::load(bytes).inspect(|head| head.save(&mut saved));
    lists::Head::load(bytes).inspect(|head| head.save(&mut saved));
    if let Some(mut page) = Page::load(bytes) {
        let keys: Vec<_> = (0..page.len()).map(|at| page.key(at).to_vec()).collect();
        for key in keys.iter().flat_map(|key| [&key[..], &key[key.len() / 2..]]) {
            page.put(page.search(key), key, 1, key);
        }
        page.copy(0..page.len(), 0).save(&mut saved);
    }
}
