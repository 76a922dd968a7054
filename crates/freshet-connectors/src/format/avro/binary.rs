//! Avro's binary encoding of primitives, and passing over a value of any type.

use freshet_data::{Error, Result};
use prost::encoding::encode_varint;

use super::schema::{Id, Node, Schema};

const MAX_DEPTH: usize = 200;
/// A value may take no bytes, so a few could stand for endless work. Input may hold this many for each byte and row.
const VALUES_PER_BYTE: u64 = 32;

#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub rest: &'a [u8],
    /// How many more elements and fields may be visited.
    pub allowance: u64,
}

#[cold]
pub fn broken(why: &str) -> Error {
    Error::failed(format!("not valid Avro: {why}"))
}

#[cold]
fn cut_short() -> Error {
    broken("the data ends inside a value")
}

impl<'a> Input<'a> {
    pub fn new(rest: &'a [u8]) -> Self {
        Self { rest, allowance: (rest.len() as u64 + 32) * VALUES_PER_BYTE }
    }

    pub fn start_row(&mut self) {
        self.allowance += VALUES_PER_BYTE;
    }

    #[inline]
    pub fn spend(&mut self, values: u64) -> Result<()> {
        self.allowance =
            (self.allowance.checked_sub(values)).ok_or_else(|| broken("it claims far more values than bytes"))?;
        Ok(())
    }

    #[inline(always)]
    pub fn long(&mut self) -> Result<i64> {
        let zigzag = prost::encoding::decode_varint(&mut self.rest).map_err(|_| cut_short())?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    #[inline(always)]
    pub fn fixed<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or_else(cut_short)?;
        self.rest = rest;
        Ok(*bytes)
    }

    /// This many bytes, or else as many as the input says.
    #[inline(always)]
    pub fn bytes(&mut self, size: Option<usize>) -> Result<&'a [u8]> {
        let size = match size {
            Some(size) => size,
            None => self.long()? as usize,
        };
        self.rest.split_off(..size).ok_or_else(cut_short)
    }

    #[inline]
    pub fn boolean(&mut self) -> Result<bool> {
        match self.fixed()? {
            [byte @ (0 | 1)] => Ok(byte == 1),
            _ => Err(broken("a boolean is neither 0 nor 1")),
        }
    }

    /// A union's branch or an enum's symbol.
    #[inline(always)]
    pub fn choice<'b, T>(&mut self, choices: &'b [T]) -> Result<&'b T> {
        choices.get(self.long()? as usize).ok_or_else(|| broken("a union or an enum has no such choice"))
    }

    /// Calls `item` for each item of an array or a map.
    #[inline]
    pub fn items(&mut self, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        loop {
            let count = self.long()?;
            match count {
                0 => return Ok(()),
                ..0 => drop(self.long()?),
                _ => {}
            }
            self.spend(count.unsigned_abs())?;
            (0..count.unsigned_abs()).try_for_each(|_| item(self))?;
        }
    }

    pub fn skip(&mut self, schema: &Schema, id: Id, depth: usize) -> Result<()> {
        let inner = |input: &mut Self, id| match depth {
            MAX_DEPTH.. => Err(broken("values nest more than 200 deep")),
            _ => input.skip(schema, id, depth + 1),
        };
        let id = if let Node::Union(branches) = &schema[id] { *self.choice(branches)? } else { id };
        match &schema[id] {
            Node::Null | Node::Union(_) => Ok(()),
            Node::Boolean => self.fixed::<1>().map(drop),
            Node::Int(_) | Node::Long(_) | Node::Enum(_) => self.long().map(drop),
            Node::Float => self.fixed::<4>().map(drop),
            Node::Double => self.fixed::<8>().map(drop),
            Node::String => self.bytes(None).map(drop),
            Node::Bytes { size, .. } => self.bytes(*size).map(drop),
            Node::Array(item) => self.items(|input| inner(input, *item)),
            Node::Map(value) => self.items(|input| input.bytes(None).and_then(|_| inner(input, *value))),
            Node::Record(members) => {
                self.spend(members.len() as u64)?;
                members.iter().try_for_each(|member| inner(self, member.node))
            }
        }
    }
}

#[inline]
pub fn write_long(value: i64, out: &mut Vec<u8>) {
    encode_varint(((value << 1) ^ (value >> 63)) as u64, out);
}

#[inline]
pub fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

/// An array or a map, as one block.
#[inline]
pub fn write_items<T>(
    items: impl ExactSizeIterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    if items.len() > 0 {
        write_long(items.len() as i64, out);
    }
    for item in items {
        write(item, out)?;
    }
    out.push(0);
    Ok(())
}
