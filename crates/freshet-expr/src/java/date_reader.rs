//! Reads text by a date pattern. The modern dialect wants the whole text and fields in range. The legacy one ignores
//! what follows the pattern, takes numbers of any width, and lets a field that is too large run on into the next.

use super::date_pattern::{DatePattern, Dialect, Item, MONTHS, WEEKDAYS};
use crate::Zone;
use crate::calendar::{self, DAY, HOUR, MINUTE, SECOND};
use crate::text::{Cursor, Timestamp};

/// The names of offsets that a `z` reads, with their hours.
const OFFSET_NAMES: &[(&str, i64)] = &[
    ("UTC", 0),
    ("GMT", 0),
    ("EST", -5),
    ("EDT", -4),
    ("CST", -6),
    ("CDT", -5),
    ("MST", -7),
    ("MDT", -6),
    ("PST", -8),
    ("PDT", -7),
    ("CET", 1),
    ("CEST", 2),
    ("EET", 2),
    ("EEST", 3),
    ("BST", 1),
    ("JST", 9),
    ("KST", 9),
    ("HKT", 8),
    ("SGT", 8),
];

#[derive(Clone, Copy, Default)]
struct Fields {
    year: Option<i64>,
    week_year: Option<i64>,
    week: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    day_of_year: Option<i64>,
    /// Sunday is 0.
    weekday: Option<i64>,
    hour: Option<i64>,
    hour_of_half: Option<i64>,
    afternoon: Option<i64>,
    minute: i64,
    second: i64,
    nanos: i64,
    offset: Option<i64>,
}

impl DatePattern {
    /// A wall-clock time, and the offset that the text gives it.
    pub fn read(&self, text: &str) -> Option<(Timestamp, Option<i64>)> {
        let (mut text, mut fields) = (Cursor(text.as_bytes()), Fields::default());
        self.read_items(0, &mut text, &mut fields)?;
        let wall = match self.dialect {
            Dialect::Modern => text.0.is_empty().then(|| fields.resolve_strictly())??,
            Dialect::Legacy => fields.resolve_leniently()?,
        };
        Some((wall, fields.offset))
    }

    /// As [`Self::read`], but with nothing made up or mended: the text must give a day that exists, if one is wanted,
    /// and say which half of the day an hour from 1 to 12 is in.
    pub fn read_exactly(&self, text: &str, wants_day: bool) -> Option<(Timestamp, Option<i64>)> {
        let (mut text, mut fields) = (Cursor(text.as_bytes()), Fields::default());
        self.read_items(0, &mut text, &mut fields)?;
        let has_day = || {
            fields
                .day_of_year
                .and(fields.year)
                .or_else(|| calendar::exact_days(fields.year?, fields.month?, fields.day?))
        };
        let is_whole =
            (!wants_day || has_day().is_some()) && (fields.hour_of_half.is_none() || fields.afternoon.is_some());
        (is_whole && text.0.is_empty()).then(|| Some((fields.resolve_strictly()?, fields.offset)))?
    }

    /// An instant, on the clock of `zone` unless the text has an offset.
    pub fn read_instant(&self, text: &str, zone: &mut Zone) -> Option<i64> {
        let (wall, offset) = self.read(text)?;
        offset.map_or_else(|| Some(zone.later_instant(wall.millis)), |offset| wall.millis.checked_sub(offset))
    }

    /// Reads from item `index` to the end of its section.
    fn read_items(&self, mut index: usize, text: &mut Cursor, fields: &mut Fields) -> Option<()> {
        while let Some(&item) = self.items.get(index) {
            match item {
                Item::Byte(byte) => text.expect(byte)?,
                Item::Field(letter, count) => self.read_field(letter, count, &self.items[index + 1..], text, fields)?,
                Item::Optional(end) => {
                    let before = (*text, *fields);
                    if self.read_items(index + 1, text, fields).is_none() {
                        (*text, *fields) = before;
                    }
                    index = end;
                }
                Item::EndOptional => break,
            }
            index = index.saturating_add(1);
        }
        Some(())
    }

    fn read_field(
        &self,
        letter: u8,
        count: usize,
        next: &[Item],
        text: &mut Cursor,
        fields: &mut Fields,
    ) -> Option<()> {
        let modern = self.dialect == Dialect::Modern;
        if !modern {
            text.0 = text.0.trim_ascii_start();
        }
        if !is_number(letter, count) {
            return self.read_word(letter, count, text, fields);
        }
        if modern && letter == b'S' {
            fields.nanos = text.fraction(count..=count)?.into();
            return Some(());
        }
        let before = text.0.len();
        let value = self.read_number(letter, count, next, text)?;
        let is_short_year = if modern { count == 2 } else { count <= 2 && before - text.0.len() == 2 };
        let year =
            if is_short_year { self.century_start + (value - self.century_start).rem_euclid(100) } else { value };
        match letter {
            b'u' if !modern => fields.weekday = Some(value.rem_euclid(7)),
            b'y' | b'u' => fields.year = Some(year),
            b'Y' => fields.week_year = Some(year),
            b'w' => fields.week = Some(value),
            b'M' | b'L' => fields.month = Some(value),
            b'd' => fields.day = Some(value),
            b'D' => fields.day_of_year = Some(value),
            b'e' | b'c' => fields.weekday = Some(value - 1),
            b'H' => fields.hour = Some(value),
            b'k' => fields.hour = Some(if value == 24 { 0 } else { value }),
            b'h' => fields.hour_of_half = Some(if value == 12 { 0 } else { value }),
            b'K' => fields.hour_of_half = Some(value),
            b'm' => fields.minute = value,
            b's' => fields.second = value,
            b'S' => fields.nanos = value * 1_000_000,
            b'n' => fields.nanos = value,
            _ => {}
        }
        Some(())
    }

    fn read_number(&self, letter: u8, count: usize, next: &[Item], text: &mut Cursor) -> Option<i64> {
        let width = |item: &Item| match *item {
            Item::Field(letter, count) if is_number(letter, count) => Some(count),
            _ => None,
        };
        // The digits that the numbers right after this one need.
        let reserved: usize = next.iter().map_while(width).sum();
        if self.dialect == Dialect::Legacy {
            let negative = text.skip(b'-');
            let most = if reserved > 0 { count - usize::from(negative) } else { 9 };
            return text.number(1..=most.min(9)).map(|value| if negative { -value } else { value });
        }
        let most = match (letter, count) {
            (b'D', 2) => 3,
            (_, 1) | (b'y' | b'u' | b'Y', 3) | (b'n', _) => 9,
            (b'A' | b'N', _) => 18,
            _ => count.min(9),
        };
        text.number(count..=most.min(text.digits().saturating_sub(reserved).max(count)))
    }

    fn read_word(&self, letter: u8, count: usize, text: &mut Cursor, fields: &mut Fields) -> Option<()> {
        let modern = self.dialect == Dialect::Modern;
        let skip = |text: &mut Cursor, word: &str| {
            let (start, word) = (text.0.get(..word.len()).unwrap_or_default(), word.as_bytes());
            let found = if modern { start == word } else { start.eq_ignore_ascii_case(word) };
            text.0 = &text.0[if found { word.len() } else { 0 }..];
            found
        };
        let mut among = |names: &[&str]| {
            let (long, short) = (!modern || count >= 4, !modern || count < 4);
            let found = names
                .iter()
                .position(|name| long && skip(text, name) || short && skip(text, &name[..name.len().min(3)]));
            found.map(|index| index as i64)
        };
        match letter {
            b'M' | b'L' => fields.month = Some(among(&MONTHS)? + 1),
            b'E' | b'e' | b'c' => fields.weekday = Some(among(&WEEKDAYS)?),
            b'a' => fields.afternoon = Some(among(&["AM", "PM"])?),
            b'G' => drop(among(&["AD"])?),
            b'Q' | b'q' => drop(among(&["Q1", "Q2", "Q3", "Q4"])?),
            _ => {
                let takes_names = letter == b'z' || letter == b'O' || letter == b'Z' && (!modern || count == 4);
                let named = OFFSET_NAMES.iter().find(|(name, _)| takes_names && skip(text, name));
                fields.offset = Some(match named {
                    Some((_, hours)) if !matches!(text.0.first(), Some(b'+' | b'-')) => hours * HOUR,
                    _ => text.offset()?,
                });
            }
        }
        Some(())
    }
}

fn is_number(letter: u8, count: usize) -> bool {
    match letter {
        b'M' | b'L' | b'Q' | b'q' | b'e' | b'c' => count <= 2,
        _ => !b"GEaXxZzO".contains(&letter),
    }
}

impl Fields {
    /// The day of `weekday` in a week from Sunday.
    fn day_in_week(year: i64, week: i64, weekday: i64) -> i64 {
        let new_year = calendar::days(year, 1, 1);
        new_year - calendar::weekday(new_year) + 7 * (week - 1) + weekday
    }

    fn resolve_strictly(&self) -> Option<Timestamp> {
        let whole_date = match (self.year, self.month, self.day, self.day_of_year) {
            (Some(year), Some(month), Some(day), _) => Some(calendar::clamped_days(year, month, day)?),
            (Some(year), _, _, Some(day)) => {
                Some(Some(calendar::days(year, 1, day)).filter(|days| calendar::date(*days).year == year)?)
            }
            _ => self
                .week_year
                .zip(self.week)
                .zip(self.weekday)
                .map(|((year, week), day)| Self::day_in_week(year, week, day)),
        };
        if whole_date.zip(self.weekday).is_some_and(|(days, weekday)| calendar::weekday(days) != weekday) {
            return None;
        }
        let part_date =
            || calendar::exact_days(self.year.unwrap_or(1970), self.month.unwrap_or(1), self.day.unwrap_or(1));
        let days = whole_date.or_else(part_date)?;
        if self.hour_of_half.is_some_and(|hour| hour > 11) {
            return None;
        }
        // Without AM or PM, Java cannot tell the hour, and Flink takes it to be 0.
        let hour =
            self.hour.or(self.hour_of_half.zip(self.afternoon).map(|(hour, half)| hour + 12 * half)).unwrap_or(0);
        let time = match (hour, self.minute, self.second, self.nanos) {
            (24, 0, 0, 0) => DAY,
            _ => calendar::time_of_day(hour, self.minute, self.second)?,
        };
        Some(Timestamp::from_parts(days.checked_mul(DAY)?.checked_add(time)?, self.nanos as u32))
    }

    fn resolve_leniently(&self) -> Option<Timestamp> {
        let year = self.year.unwrap_or(1970);
        let days = match (self.week_year, self.week, self.day_of_year) {
            (Some(year), week, _) => Self::day_in_week(year, week.unwrap_or(1), self.weekday.unwrap_or(0)),
            (_, Some(week), _) if self.day.is_none() => Self::day_in_week(year, week, self.weekday.unwrap_or(0)),
            (_, _, Some(day)) if self.day.is_none() => calendar::days(year, 1, day),
            _ => calendar::days(year, self.month.unwrap_or(1), self.day.unwrap_or(1)),
        };
        let hour = self.hour.unwrap_or(self.hour_of_half.unwrap_or(0) + 12 * self.afternoon.unwrap_or(0));
        let time = hour * HOUR + self.minute * MINUTE + self.second * SECOND + self.nanos / 1_000_000;
        days.checked_mul(DAY)?.checked_add(time).map(Timestamp::from_millis)
    }
}
