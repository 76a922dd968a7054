//! The metrics of one scrape, gathered by family and then written by `prometheus-client`, which escapes their labels.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use freshet_plan::proto::Gauges;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet, EncodeMetric, LabelSetEncoder, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::registry::Registry;

/// A family of metrics, with a series for each subject that has a value. It is a counter if its name ends in `_total`.
pub struct Metric<T> {
    pub name: &'static str,
    pub help: &'static str,
    pub value: fn(&T) -> Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Labels(Arc<[(Cow<'static, str>, String)]>);

#[derive(Debug, Default)]
pub struct Exposition {
    own: Vec<Family>,
    /// By name. Two sinks may give the same series, which a scrape must not repeat.
    queries: BTreeMap<String, BTreeMap<Labels, f64>>,
}

#[derive(Debug)]
struct Family {
    name: &'static str,
    help: &'static str,
    series: Vec<(Labels, f64)>,
}

pub fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    Labels(pairs.map(|(name, value)| (name.into(), value.into())).into())
}

impl EncodeLabelSet for Labels {
    fn encode(&self, encoder: &mut LabelSetEncoder<'_>) -> fmt::Result {
        (&self.0[..]).encode(encoder)
    }
}

impl Exposition {
    pub fn add<T>(&mut self, metrics: &[Metric<T>], subjects: &[(Labels, T)]) {
        for &Metric { name, help, value } in metrics {
            let series = subjects.iter().filter_map(|(labels, subject)| Some((labels.clone(), value(subject)?)));
            self.own.push(Family { name, help, series: series.collect() });
        }
    }

    /// A NULL value has no series, and a NULL label is empty.
    pub fn add_gauges(&mut self, job: &str, gauges: &Gauges) {
        let own = labels([("job_name", job), ("table", &gauges.table)]);
        let names: Vec<_> = gauges.columns.iter().map(|column| format!("{}{column}", gauges.prefix)).collect();
        for row in &gauges.rows {
            let texts = row.labels.iter().map(|label| label.text.clone().unwrap_or_default());
            let pairs = gauges.labels.iter().map(|name| Cow::Owned(name.clone())).zip(texts);
            let mut pairs: Vec<_> = own.0.iter().cloned().chain(pairs.filter(|(_, text)| !text.is_empty())).collect();
            pairs.sort();
            let labels = Labels(pairs.into());
            for (name, bits) in names.iter().zip(&row.values).filter_map(|(name, value)| Some((name, value.bits?))) {
                self.queries.entry(name.clone()).or_default().insert(labels.clone(), f64::from_bits(bits));
            }
        }
    }

    pub fn into_text(self) -> Result<String, fmt::Error> {
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry).map(|()| text)
    }
}

impl Collector for Exposition {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for Family { name, help, series } in &self.own {
            let counted = name.strip_suffix("_total");
            let kind = if counted.is_some() { MetricType::Counter } else { MetricType::Gauge };
            let mut family = encoder.encode_descriptor(counted.unwrap_or(name), help, None, kind)?;
            for (labels, value) in series {
                let mut one = family.encode_family(labels)?;
                if counted.is_some() { ConstCounter::new(*value).encode(one)? } else { one.encode_gauge(value)? }
            }
        }
        for (name, series) in &self.queries {
            let mut family =
                encoder.encode_descriptor(name, "A column of a query's result.", None, MetricType::Gauge)?;
            series.iter().try_for_each(|(labels, value)| family.encode_family(labels)?.encode_gauge(value))?;
        }
        Ok(())
    }
}
