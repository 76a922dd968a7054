//! Where reading starts and stops. Both become plain offsets when the splits are listed, and never move after that.

use std::collections::BTreeMap;

use freshet_data::{Error, Result};
use rdkafka::Offset;

use super::client::{Admin, Partition};
use super::properties::{Properties, Reset};
use super::topics::{Topics, list};
use crate::options::Options;

#[derive(Clone)]
pub struct Range {
    start: Bound,
    end: Option<Bound>,
    reset: Option<Reset>,
    has_group: bool,
}

#[derive(Clone, PartialEq)]
enum Bound {
    Earliest,
    Latest,
    Group,
    Time(i64),
    Specific(BTreeMap<i32, i64>),
}

impl Range {
    pub fn new(options: &Options<'_>, upsert: bool, topics: &Topics, properties: &Properties) -> Result<Self> {
        let has_group = properties.group.is_some();
        let bound = |side: &str| -> Result<Option<Bound>> {
            let [mode, time, offsets] =
                ["mode", "timestamp-millis", "specific-offsets"].map(|name| format!("scan.{side}.{name}"));
            Ok(Some(match options.chosen(&mode)? {
                "unbounded" => return Ok(None),
                "earliest-offset" => Bound::Earliest,
                "latest-offset" => Bound::Latest,
                "group-offsets" if has_group => Bound::Group,
                "group-offsets" => {
                    let error = options.invalid(&mode, "is 'group-offsets', which needs \"properties.group.id\"");
                    return Err(error.with_hint("name a group, or choose a mode such as 'latest-offset'"));
                }
                "timestamp" => {
                    options.required(&time)?;
                    let millis = options.number(&time, "milliseconds since 1970", |millis: &i64| *millis >= 0)?;
                    Bound::Time(millis.unwrap_or_default())
                }
                _ if topics.only().is_none() => return Err(options.invalid(&offsets, "can only be for one topic")),
                _ => {
                    options.required(&offsets)?;
                    let form = "like 'partition:0,offset:42;partition:1,offset:300'";
                    Bound::Specific(options.parsed(&offsets, form, parse_offsets)?.unwrap_or_default())
                }
            }))
        };
        let start = if upsert { None } else { bound("startup")? };
        let end = bound("bounded")?;
        Ok(Self { start: start.unwrap_or(Bound::Earliest), end, reset: properties.reset, has_group })
    }

    pub fn is_bounded(&self) -> bool {
        self.end.is_some()
    }

    /// For each partition, the first offset to read and the first not to.
    pub fn fix(&self, partitions: &[Partition], admin: &Admin) -> Result<Vec<(i64, Option<i64>)>> {
        let look_up = |bound: Option<&Bound>| match bound {
            Some(Bound::Time(millis)) => admin.offsets_at(partitions, Offset::Offset(*millis)),
            Some(Bound::Group | Bound::Specific(_)) if self.has_group => {
                Ok(admin.committed(partitions)?.into_iter().map(|found| found.map(|(offset, _)| offset)).collect())
            }
            _ => Ok(vec![None; partitions.len()]),
        };
        // The ends come first: a record that arrives after them, with a time that was asked for, is then not passed over.
        let (lows, highs) = (admin.edges(partitions, Offset::Beginning)?, admin.edges(partitions, Offset::End)?);
        let (starts, ends) = (look_up(Some(&self.start))?, look_up(self.end.as_ref())?);
        for bound in [Some(&self.start), self.end.as_ref()] {
            let Some(Bound::Specific(offsets)) = bound else { continue };
            if let Some(number) = offsets.keys().find(|&&number| number as usize >= partitions.len()) {
                return Err(Error::failed(format!("an offset is given for partition {number}, which the topic lacks")));
            }
        }
        let fix = |(index, partition): (usize, &Partition)| {
            let (low, high) = (lows[index], highs[index]);
            let uncommitted = || Error::failed(format!("{partition}: the group has committed no offset"));
            let start = match (&self.start, starts[index]) {
                (Bound::Earliest, _) => low,
                (Bound::Latest, _) => high,
                (Bound::Time(_), found) => found.unwrap_or(high),
                (Bound::Specific(offsets), found) => offsets.get(&partition.number).copied().or(found).unwrap_or(low),
                (Bound::Group, found) => match (found.filter(|&offset| offset >= low), self.reset) {
                    (Some(offset), _) => offset,
                    (None, Some(Reset::Earliest)) => low,
                    (None, Some(Reset::Latest)) => high,
                    (None, None) => found.ok_or_else(|| {
                        uncommitted().with_hint("set 'properties.auto.offset.reset' to 'earliest' or 'latest'")
                    })?,
                },
            };
            let end = match &self.end {
                None => None,
                Some(Bound::Group) => Some(ends[index].ok_or_else(uncommitted)?),
                Some(Bound::Specific(offsets)) => Some(offsets.get(&partition.number).copied().unwrap_or(start)),
                Some(_) => Some(ends[index].unwrap_or(high)),
            };
            Ok((start, end))
        };
        partitions.iter().enumerate().map(fix).collect()
    }
}

fn parse_offsets(text: &str) -> Option<BTreeMap<i32, i64>> {
    let pair = |item: &str| {
        let (partition, offset) = item.split_once(',')?;
        let partition: i32 = partition.trim().strip_prefix("partition:")?.trim().parse().ok()?;
        let offset: i64 = offset.trim().strip_prefix("offset:")?.trim().parse().ok()?;
        (partition >= 0 && offset >= 0).then_some((partition, offset))
    };
    list(text).into_iter().map(pair).collect::<Option<BTreeMap<_, _>>>().filter(|offsets| !offsets.is_empty())
}
