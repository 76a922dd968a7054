//! Writers for single values, which append to a buffer.

use core::fmt::NumBuffer;

use super::Timestamp;
use crate::calendar::{self, DAY};
use crate::decimal;

#[inline]
pub fn write_int(out: &mut Vec<u8>, value: i64) {
    out.extend_from_slice(value.format_into(&mut NumBuffer::new()).as_bytes());
}

/// With zeros in front, up to `width` digits.
#[inline]
pub(crate) fn write_padded(out: &mut Vec<u8>, value: i64, width: usize) {
    match (width, value) {
        (2, 0..100) => out.extend_from_slice(&pair(value as u32)),
        (4, 0..10_000) => out.extend_from_slice([pair(value as u32 / 100), pair(value as u32 % 100)].as_flattened()),
        _ => write_any_padded(out, value, width),
    }
}

fn write_any_padded(out: &mut Vec<u8>, value: i64, width: usize) {
    let mut buffer = NumBuffer::new();
    let digits = value.unsigned_abs().format_into(&mut buffer).as_bytes();
    out.extend((value < 0).then_some(b'-'));
    write_zeros(out, width.saturating_sub(digits.len()));
    out.extend_from_slice(digits);
}

#[inline]
fn pair(value: u32) -> [u8; 2] {
    [b'0' + (value / 10) as u8, b'0' + (value % 10) as u8]
}

#[inline]
fn write_zeros(out: &mut Vec<u8>, count: usize) {
    out.resize(out.len() + count, b'0');
}

/// In lower case.
pub(crate) fn write_hex(out: &mut Vec<u8>, bytes: &[u8]) {
    let digit = |value: u8| b"0123456789abcdef"[usize::from(value)];
    out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
}

/// The fewest digits that read back as the magnitude of this finite value, and their power of ten.
pub(crate) fn shortest_digits(value: f64) -> (u64, i32) {
    digits_of(zmij::Buffer::new().format_finite(value.abs()))
}

fn digits_of(printed: &str) -> (u64, i32) {
    let (number, exponent) = printed.split_once('e').unwrap_or((printed, "0"));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = whole.bytes().chain(fraction.bytes()).fold(0, |value, byte| value * 10 + u64::from(byte - b'0'));
    without_zeros(digits, exponent.parse().unwrap_or(0) - fraction.len() as i32)
}

fn without_zeros(mut digits: u64, mut exponent: i32) -> (u64, i32) {
    while digits != 0 && digits.is_multiple_of(10) {
        (digits, exponent) = (digits / 10, exponent + 1);
    }
    (digits, exponent)
}

/// As Java does: `1.0`, `1.25E-4`.
#[inline]
pub fn write_double(out: &mut Vec<u8>, value: f64) {
    write_floating(out, value, zmij::Buffer::new().format(value.abs()), f64::MANTISSA_DIGITS);
}

pub fn write_float(out: &mut Vec<u8>, value: f64) {
    write_floating(out, value, zmij::Buffer::new().format(value.abs() as f32), f32::MANTISSA_DIGITS);
}

fn write_floating(out: &mut Vec<u8>, value: f64, shortest: &str, bits: u32) {
    if value.is_nan() {
        return out.extend_from_slice(b"NaN");
    }
    out.extend(value.is_sign_negative().then_some(b'-'));
    let value = value.abs();
    if value.is_infinite() {
        return out.extend_from_slice(b"Infinity");
    }
    if value == 0.0 || (1e-3..1e7).contains(&value) {
        return out.extend_from_slice(shortest.as_bytes());
    }
    let (digits, exponent) = if value.fract() == 0.0 && value < i64::MAX as f64 {
        // Java 17 prints a whole number's own digits, less those that are worth under a quarter of its last bit.
        let whole = value as u64;
        let dropped = (1_u64 << whole.ilog2().saturating_sub(bits + 1)).ilog10();
        let unit = 10_u64.pow(dropped);
        without_zeros((whole + unit / 2) / unit, dropped as i32)
    } else {
        digits_of(shortest)
    };
    let mut buffer = NumBuffer::new();
    let (first, rest) = digits.format_into(&mut buffer).as_bytes().split_at(1);
    out.extend_from_slice(&[first[0], b'.']);
    out.extend_from_slice(if rest.is_empty() { b"0" } else { rest });
    out.push(b'E');
    write_int(out, i64::from(exponent) + rest.len() as i64);
}

#[inline]
pub fn write_decimal(out: &mut Vec<u8>, value: i128, scale: u8) {
    let (mut narrow, mut wide) = (NumBuffer::new(), NumBuffer::new());
    let digits = match u64::try_from(value.unsigned_abs()) {
        Ok(small) => small.format_into(&mut narrow),
        Err(_) => value.unsigned_abs().format_into(&mut wide),
    };
    let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale.into()));
    out.extend((value < 0).then_some(b'-'));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        write_zeros(out, usize::from(scale) - fraction.len());
        out.extend_from_slice(fraction);
    }
}

#[inline]
pub fn write_date(out: &mut Vec<u8>, days: i64) {
    let date = calendar::date(days);
    let ([m1, m2], [d1, d2]) = (pair(date.month as u32), pair(date.day as u32));
    write_padded(out, date.year, 4);
    out.extend_from_slice(&[b'-', m1, m2, b'-', d1, d2]);
}

/// With exactly `precision` digits after the point.
#[inline]
pub fn write_time(out: &mut Vec<u8>, millis: i64, precision: u8) {
    write_clock(out, Timestamp::from_millis(millis), precision);
}

/// With exactly `precision` digits after the point, and `separator` (a space or `T`) after the date.
#[inline]
pub fn write_timestamp(out: &mut Vec<u8>, value: Timestamp, precision: u8, separator: u8) {
    write_date(out, value.millis.div_euclid(DAY));
    out.push(separator);
    write_clock(out, value, precision);
}

#[inline]
fn write_clock(out: &mut Vec<u8>, value: Timestamp, precision: u8) {
    let millis = value.millis.rem_euclid(DAY) as u32;
    let seconds = millis / 1000;
    let ([h1, h2], [m1, m2], [s1, s2]) = (pair(seconds / 3600), pair(seconds / 60 % 60), pair(seconds % 60));
    out.extend_from_slice(&[h1, h2, b':', m1, m2, b':', s1, s2]);
    write_part_of_second(out, value, precision);
}

/// A point and `precision` digits, or nothing.
#[inline]
pub fn write_part_of_second(out: &mut Vec<u8>, value: Timestamp, precision: u8) {
    if precision == 3 {
        let millis = value.millis.rem_euclid(1000) as u32;
        let [tens, ones] = pair(millis % 100);
        out.extend_from_slice(&[b'.', b'0' + (millis / 100 % 10) as u8, tens, ones]);
    } else if precision > 0 {
        out.push(b'.');
        write_fraction(out, value.fraction(), precision);
    }
}

/// The first `digits` of the nine in a second's nanoseconds.
pub(crate) fn write_fraction(out: &mut Vec<u8>, nanos: u32, digits: u8) {
    let digits = digits.min(9);
    write_padded(out, (nanos / decimal::pow10(9 - digits) as u32).into(), digits.into());
}
