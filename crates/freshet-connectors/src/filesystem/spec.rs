//! The connector's options, as the manual lists them.

use crate::options::{Carrier, OptionSpec, Use, defaulted, ignored, optional};

pub const OPTIONS: &[OptionSpec] = &[
    optional("path", "A path, or a `file://`, `s3://`, `s3a://`, `gs://` or `az://` URL. A sink needs a folder.")
        .required(),
    optional("format", "`csv`, `json`, `parquet`, `avro`, `raw`, or a changelog format in JSON.")
        .format_for(Carrier::Files)
        .required(),
    defaulted(
        "partition.default-name",
        "__DEFAULT_PARTITION__",
        "The folder name for a NULL or empty partition value.",
    ),
    optional("source.path.regex-pattern", "Read only files whose whole absolute path or URL matches this expression."),
    optional("source.monitor-interval", "Look for new files this often, and never end.").duration().usual(),
    defaulted(CHARSET, "UTF-8", "The encoding in which text files are read, by a name that web browsers know."),
    ignored("source.report-statistics", "No effect."),
    defaulted(FILE_SIZE, "128 MB", "Start another file at this size, even between checkpoints.").size(),
    optional(ROLLOVER, "Let a file grow over checkpoints for this long. 30 minutes if only the next option is set.")
        .duration(),
    optional(INACTIVITY, "End a growing file after this long without rows. 30 minutes if only the last option is set.")
        .duration(),
    defaulted("auto-compaction", "false", "Join a partition's small files, of all tasks, before they are committed.")
        .only(Use::Sink),
    optional("compaction.file-size", "Join files up to this size. By default, the rolling size.")
        .size()
        .only(Use::Sink),
    defaulted("compaction.parallelism", "4", "How many files are joined at once, up to 64.").number().only(Use::Sink),
    optional(POLICY, "What committing a partition does: `success-file`, `webhook`, or both with a comma between."),
    defaulted("sink.partition-commit.trigger", "process-time", "`process-time` or `partition-time`.")
        .one_of(&["process-time", "partition-time"]),
    defaulted("sink.partition-commit.delay", "0 s", "How long after its first row, or its time, a partition is due.")
        .duration(),
    defaulted(ZONE, "UTC", "The zone of partition times. Set it to the session's if event time is a `TIMESTAMP_LTZ`."),
    defaulted(SUCCESS, "_SUCCESS", "The name of the empty file that `success-file` writes."),
    optional(WEBHOOK, "Where `webhook` posts."),
    defaulted("partition.time-extractor.kind", "default", "Only `default`.").one_of(&["default"]).only(Use::Sink),
    optional(PATTERN, "A partition's time as text, such as `$dt $hour:00:00`. By default, the first key's value.")
        .only(Use::Sink),
    optional(FORMATTER, "The Java pattern of that text. By default, `yyyy-MM-dd` with an optional `HH:mm:ss`.")
        .only(Use::Sink),
    optional(EXPIRATION, "Delete a partition once its time and its last write are this far in the past.")
        .duration()
        .only(Use::Sink),
    defaulted("partition.expiration-check-interval", "1 h", "How often to look for such partitions.")
        .duration()
        .only(Use::Sink),
    ignored("sink.rolling-policy.check-interval", "No effect: each checkpoint checks."),
    ignored("sink.shuffle-by-partition.enable", "No effect: use `auto-compaction` for fewer files."),
];

pub const CHARSET: &str = "source.charset";
pub const FILE_SIZE: &str = "sink.rolling-policy.file-size";
pub const ROLLOVER: &str = "sink.rolling-policy.rollover-interval";
pub const INACTIVITY: &str = "sink.rolling-policy.inactivity-interval";
pub const POLICY: &str = "sink.partition-commit.policy.kind";
pub const ZONE: &str = "sink.partition-commit.watermark-time-zone";
pub const SUCCESS: &str = "sink.partition-commit.success-file.name";
pub const WEBHOOK: &str = "sink.partition-commit.webhook.url";
pub const PATTERN: &str = "partition.time-extractor.timestamp-pattern";
pub const FORMATTER: &str = "partition.time-extractor.timestamp-formatter";
pub const EXPIRATION: &str = "partition.expiration-time";
