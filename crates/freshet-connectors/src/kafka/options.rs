//! The options of `kafka` and `upsert-kafka`.

use crate::options::{Carrier, OptionSpec, Use, defaulted, ignored, optional};

const GUARANTEES: &[&str] = &["at-least-once", "exactly-once", "none"];
const KEY_FORMAT: OptionSpec = optional("key.format", "The format of keys.").format_for(Carrier::Messages);
const VALUE_FORMAT: OptionSpec = optional("value.format", "The format of values.").format_for(Carrier::Messages);

pub const SHARED: &[OptionSpec] = &[
    optional("topic", "A topic, or several separated by `;`.").usual(),
    optional("topic-pattern", "Instead, a regular expression that matches the whole of each topic's name.")
        .only(Use::Source),
    optional("properties.bootstrap.servers", "Some brokers, as `host:port,host:port`.").required(),
    optional("properties.group.id", "The group whose offsets are committed, and read for `group-offsets`.")
        .usual()
        .only(Use::Source),
    optional("properties.#", "A [client property](#client-properties)."),
    optional("key.fields-prefix", "What the key's columns start with. The key's own field names lack it."),
    defaulted("value.fields-include", "ALL", "Which columns the value has: `ALL` or `EXCEPT_KEY`.")
        .one_of(&["ALL", "EXCEPT_KEY"]),
    defaulted(
        "scan.bounded.mode",
        "unbounded",
        "Where to stop: `unbounded`, `latest-offset`, `group-offsets`, `timestamp` or `specific-offsets`.",
    )
    .one_of(&["unbounded", "latest-offset", "group-offsets", "timestamp", "specific-offsets"]),
    optional("scan.bounded.specific-offsets", "Such as `partition:0,offset:42;partition:1,offset:300`."),
    optional("scan.bounded.timestamp-millis", "Stop before the first record of this time or later.").number(),
    defaulted("scan.topic-partition-discovery.interval", "5 min", "How often to look for new partitions, or `0`.")
        .duration(),
    defaulted("scan.skip-deleted-records", "false", "Go on when Kafka has deleted records that were not yet read."),
    defaulted("sink.delivery-guarantee", "at-least-once", "`at-least-once`, `exactly-once` or `none`.")
        .one_of(GUARANTEES),
    optional("sink.transactional-id-prefix", "What transactional ids start with. `exactly-once` needs it."),
    defaulted(
        "sink.expired-commits",
        "fail",
        "What a restore does with rows whose [marker](#exactly-once) has expired: `fail`, `skip` or `repeat`.",
    )
    .one_of(&["fail", "skip", "repeat"]),
    ignored("sink.transaction-naming-strategy", "No effect."),
];

pub const PLAIN: &[OptionSpec] = &[
    optional("format", "The format of values. The same as `value.format`.").format_for(Carrier::Messages).usual(),
    VALUE_FORMAT,
    KEY_FORMAT,
    optional("key.fields", "The key's columns, separated by `;`."),
    defaulted(
        "scan.startup.mode",
        "group-offsets",
        "Where to start: `group-offsets`, `earliest-offset`, `latest-offset`, `timestamp` or `specific-offsets`.",
    )
    .one_of(&["group-offsets", "earliest-offset", "latest-offset", "timestamp", "specific-offsets"])
    .usual(),
    optional("scan.startup.specific-offsets", "Such as `partition:0,offset:42;partition:1,offset:300`."),
    optional("scan.startup.timestamp-millis", "Start at the first record of this time or later.").number(),
    defaulted("sink.partitioner", "default", "`default`, `fixed` or `round-robin`.").one_of(&[
        "default",
        "fixed",
        "round-robin",
    ]),
    optional("sink.semantic", "The old name of `sink.delivery-guarantee`.").one_of(GUARANTEES),
];

pub const UPSERT: &[OptionSpec] = &[
    KEY_FORMAT.required(),
    VALUE_FORMAT.required(),
    ignored("sink.buffer-flush.max-rows", "No effect: operators already emit the net change for each key."),
    ignored("sink.buffer-flush.interval", "No effect."),
];
