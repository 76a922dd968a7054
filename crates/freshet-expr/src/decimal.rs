//! Arithmetic on unscaled decimals. Rounding is half away from zero; `None` is overflow or division by zero.
//!
//! A result is only known to fit an `i128`: check it against its type with [`fits`].

use core::fmt::NumBuffer;

use arrow_buffer::i256;

use crate::text::shortest_digits;

pub const MAX_PRECISION: u8 = 38;

const POWERS: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// For an exponent up to 38.
#[inline]
pub fn pow10(exponent: u8) -> i128 {
    POWERS[usize::from(exponent)]
}

#[inline]
pub fn fits(value: i128, precision: u8) -> bool {
    value.unsigned_abs() < pow10(precision) as u128
}

#[inline]
pub fn rescale(value: i128, from: u8, to: u8) -> Option<i128> {
    shift(value, i32::from(to) - i32::from(from))
}

/// Multiplies by ten to the power `places`.
#[inline]
pub(crate) fn shift(value: i128, places: i32) -> Option<i128> {
    match places {
        0 => Some(value),
        1..=38 => product(value, pow10(places as u8)),
        -38..=-1 => Some(quotient(value, pow10(-places as u8))),
        39.. => (value == 0).then_some(0),
        _ => Some(0),
    }
}

#[inline]
pub fn add(left: i128, left_scale: u8, right: i128, right_scale: u8, scale: u8) -> Option<i128> {
    let exact = left_scale.max(right_scale);
    let narrow = || rescale(left, left_scale, exact)?.checked_add(rescale(right, right_scale, exact)?);
    match narrow() {
        Some(sum) => rescale(sum, exact, scale),
        None => {
            let sum = widen(left, exact - left_scale)?.checked_add(widen(right, exact - right_scale)?)?;
            wide_quotient(sum, widen(1, exact.checked_sub(scale)?)?)
        }
    }
}

#[inline]
pub fn multiply(left: i128, left_scale: u8, right: i128, right_scale: u8, scale: u8) -> Option<i128> {
    let exact = left_scale + right_scale;
    match product(left, right) {
        Some(product) => rescale(product, exact, scale),
        None => {
            let product = i256::from_i128(left).checked_mul(i256::from_i128(right))?;
            wide_quotient(product, widen(1, exact.checked_sub(scale)?)?)
        }
    }
}

#[inline]
pub fn divide(left: i128, left_scale: u8, right: i128, right_scale: u8, scale: u8) -> Option<i128> {
    if right == 0 {
        return None;
    }
    let (up, down) = ((scale + right_scale).saturating_sub(left_scale), left_scale.saturating_sub(scale + right_scale));
    match (rescale(left, 0, up), rescale(right, 0, down)) {
        (Some(left), Some(right)) => Some(quotient(left, right)),
        _ => wide_quotient(widen(left, up)?, widen(right, down)?),
    }
}

/// At the larger of the two scales, with the sign of `left`.
pub(crate) fn remainder(left: i128, left_scale: u8, right: i128, right_scale: u8) -> Option<i128> {
    let scale = left_scale.max(right_scale);
    match (rescale(left, left_scale, scale), rescale(right, right_scale, scale)) {
        (Some(left), Some(right)) => left.checked_rem(right),
        _ => widen(left, scale - left_scale)?.checked_rem(widen(right, scale - right_scale)?)?.to_i128(),
    }
}

/// The nearest double.
#[inline]
pub fn to_f64(value: i128, scale: u8) -> f64 {
    nearest_f64(value, -i32::from(scale))
}

/// The double nearest to `digits` times ten to the power `exponent`.
#[inline]
pub(crate) fn nearest_f64(digits: i128, exponent: i32) -> f64 {
    // Where both are exact as doubles, one operation rounds once.
    if digits.unsigned_abs() < 1 << 53 && exponent.unsigned_abs() <= 18 {
        let (digits, power) = (digits as i64 as f64, pow10(exponent.unsigned_abs() as u8) as i64 as f64);
        return if exponent < 0 { digits / power } else { digits * power };
    }
    let mut text = [0; 64];
    let mut len = 0;
    for part in [digits.format_into(&mut NumBuffer::new()), "e", exponent.format_into(&mut NumBuffer::new())] {
        text[len..len + part.len()].copy_from_slice(part.as_bytes());
        len += part.len();
    }
    str::from_utf8(&text[..len]).ok().and_then(|text| text.parse().ok()).unwrap_or(f64::NAN)
}

/// Rounds the digits that the double prints as, not its binary value, so 2.675 becomes 2.68.
pub fn from_f64(value: f64, scale: u8) -> Option<i128> {
    let (digits, exponent) = value.is_finite().then(|| shortest_digits(value))?;
    shift(if value < 0.0 { -i128::from(digits) } else { digits.into() }, exponent + i32::from(scale))
}

/// Most decimals fit 64 bits, where a product needs no check and a division is one instruction.
#[inline]
fn product(left: i128, right: i128) -> Option<i128> {
    match (i64::try_from(left), i64::try_from(right)) {
        (Ok(left), Ok(right)) => Some(i128::from(left) * i128::from(right)),
        _ => left.checked_mul(right),
    }
}

#[inline]
fn quotient(left: i128, right: i128) -> i128 {
    let (dividend, divisor) = (left.unsigned_abs(), right.unsigned_abs());
    let whole = match (u64::try_from(dividend), u64::try_from(divisor)) {
        (Ok(dividend), Ok(divisor)) => (dividend / divisor).into(),
        _ => dividend / divisor,
    };
    let rest = dividend - whole * divisor;
    let rounded = (whole + u128::from(rest >= divisor - rest)) as i128;
    if (left < 0) == (right < 0) { rounded } else { rounded.wrapping_neg() }
}

fn widen(value: i128, places: u8) -> Option<i256> {
    i256::from_i128(value).checked_mul(i256::from_i128(10).checked_pow(places.into())?)
}

#[cold]
fn wide_quotient(left: i256, right: i256) -> Option<i128> {
    let (dividend, divisor) = (left.checked_abs()?, right.checked_abs()?);
    let (whole, rest) = (dividend.checked_div(divisor)?, dividend.checked_rem(divisor)?);
    let rounded = whole.to_i128()?.checked_add((rest >= divisor - rest).into())?;
    Some(if left.is_negative() == right.is_negative() { rounded } else { -rounded })
}
