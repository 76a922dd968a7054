use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use freshet_data::{Layout, Scalar};
use parquet::file::reader::{FileReader, SerializedFileReader};

use super::*;
use crate::filesystem::testing::Site;
use crate::{Committable, SinkWriter};

const HOUR: i64 = 3_600_000;
const SUCCESS_FILE: (&str, &str) = ("sink.partition-commit.policy.kind", "success-file");
const COLUMNS: &[(&str, TypeKind)] = &[("key", TEXT), ("n", INT)];

pub fn rows(rows: &[(impl AsRef<str>, i64)]) -> ChangeBatch {
    let (keys, numbers): (Vec<_>, Vec<_>) =
        rows.iter().map(|(key, n)| (Scalar::Text(key.as_ref().into()), Scalar::Int(*n))).unzip();
    let columns = vec![Scalar::column(&Layout::Text, &keys).unwrap(), Scalar::column(&Layout::Int, &numbers).unwrap()];
    ChangeBatch::inserts(columns, rows.len())
}

fn write(writer: &mut dyn SinkWriter, batch: &[(&str, i64)]) {
    writer.write(&rows(batch)).unwrap();
}

/// For a [`Site`], partitioned by `key`.
pub fn day_table(format: &str, options: Pairs<'_>) -> Table {
    Table { partition_keys: vec![0], ..file_table(COLUMNS, Path::new("t"), format, options) }
}

/// The last column, sorted.
pub fn numbers(site: &Site, table: &Table) -> Vec<i64> {
    let columns = &[TableColumn::Physical(table.columns.len() - 1)];
    let scan = Scan { source: site.source(table, Wanted { columns, ..Wanted::default() }), kinds: vec![INT] };
    let mut numbers: Vec<_> = scan.read_splits(4096, false).unwrap().iter().map(|n| n.parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

/// One run of a sink, with a clock of its own.
struct Run {
    site: Site,
    table: Table,
    sink: Arc<dyn Sink>,
    writers: Vec<Box<dyn SinkWriter>>,
    clock: Arc<AtomicI64>,
    checkpoint: u64,
    stored: Vec<Committable>,
}

impl Run {
    fn new(site: Site, table: Table, parallelism: u32) -> Self {
        let clock = Arc::new(AtomicI64::new(0));
        let time = clock.clone();
        let site = Site { clock: Arc::new(move || time.load(SeqCst)), ..site };
        let sink = site.sink(&table, 7, 1);
        let writers = (0..parallelism).map(|index| sink.writer(index, parallelism).unwrap()).collect();
        Self { site, table, sink, writers, clock, checkpoint: 0, stored: Vec::new() }
    }

    /// Deals out the rows at this time, takes a checkpoint, and returns all rows that can then be seen.
    fn step(&mut self, now: i64, batch: &[(&str, i64)], watermark: i64) -> Vec<i64> {
        self.clock.store(now, SeqCst);
        let count = self.writers.len();
        batch.chunks(1).enumerate().for_each(|(at, row)| write(&mut *self.writers[at % count], row));
        self.checkpoint += 1;
        self.stored = self.writers.iter_mut().flat_map(|writer| writer.prepare(self.checkpoint).unwrap()).collect();
        self.sink.persist(&self.stored).unwrap();
        self.sink.commit(&self.stored).unwrap();
        self.sink.advance(watermark).unwrap();
        numbers(&self.site, &self.table)
    }
}

fn files(root: &Path) -> Vec<String> {
    let files = walkdir::WalkDir::new(root)
        .sort_by_file_name()
        .into_iter()
        .flatten()
        .filter(|entry| entry.file_type().is_file());
    files.map(|entry| entry.path().strip_prefix(root).unwrap().display().to_string()).collect()
}

#[test]
fn recovery_spares_this_run_and_other_jobs() {
    let root = tempfile::tempdir().unwrap();
    let table = file_table(COLUMNS, root.path(), "csv", &[]);
    let other_job = registry().open_sink(&table, SinkId { lineage: 8, sink: 1, run: 1 }, &environment()).unwrap();
    let prepared = [other_job, sink(&table, 2), sink(&table, 3)].map(|sink| {
        let mut writer = sink.writer(0, 1).unwrap();
        write(&mut *writer, &[("a", 1)]);
        writer.prepare(1).unwrap()
    });
    sink(&table, 2).recover(&[]).unwrap();
    assert!(Scan::all(&table).rows().unwrap().is_empty());
    sink(&table, 3).commit(&prepared.concat()).unwrap();
    assert_eq!(Scan::all(&table).rows().unwrap().len(), 3);
}

#[test]
fn a_partition_value_stays_in_one_folder_name() {
    let root = tempfile::tempdir().unwrap();
    let table = Table { partition_keys: vec![0], ..file_table(COLUMNS, root.path(), "json", &[]) };
    let sink = sink(&table, 1);
    let mut writer = sink.writer(0, 1).unwrap();
    write(&mut *writer, &[("../../up", 1), ("", 2), ("a:b c=é%", 3)]);
    sink.commit(&writer.prepare(1).unwrap()).unwrap();
    let folders: Vec<_> =
        files(root.path()).iter().map(|file| file.split_once("/part-").unwrap().0.to_owned()).collect();
    assert_eq!(folders, ["key=..%2F..%2Fup", "key=__DEFAULT_PARTITION__", "key=a%3Ab c%3Dé%25"]);
    assert_eq!(Scan::all(&table).rows().unwrap(), ["../../up|1", "NULL|2", "a:b c=é%|3"]);
}

#[test]
fn prepared_rows_that_have_gone_cannot_be_made_durable() {
    let root = tempfile::tempdir().unwrap();
    let sink = sink(&file_table(COLUMNS, root.path(), "csv", &[]), 1);
    let mut writer = sink.writer(0, 1).unwrap();
    write(&mut *writer, &[("a", 1)]);
    let prepared = writer.prepare(1).unwrap();
    sink.persist(&prepared).unwrap();
    fs::read_dir(root.path()).unwrap().for_each(|file| fs::remove_file(file.unwrap().path()).unwrap());
    assert_fails(sink.persist(&prepared), "cannot sync");
}

#[test]
fn compaction_joins_the_small_files_of_all_writers_up_to_its_size() {
    for in_bucket in [false, true] {
        let table = day_table("csv", &[("auto-compaction", "true"), ("compaction.file-size", "6")]);
        let mut run = Run::new(Site::new(in_bucket), table, 5);
        assert_eq!(run.step(0, &[("a", 1), ("a", 2), ("a", 3), ("a", 4), ("b", 5)], 0), [1, 2, 3, 4, 5]);
        let contents: Vec<_> = run.site.files().iter().map(|file| run.site.get(file)).collect();
        assert_eq!(contents, ["1\n2\n3\n", "4\n", "5\n"]);
    }
}

#[test]
fn a_file_grows_over_checkpoints_until_it_is_old_idle_or_full() {
    let options = [
        ("sink.rolling-policy.rollover-interval", "100 ms"),
        ("sink.rolling-policy.inactivity-interval", "30 ms"),
        ("sink.rolling-policy.file-size", "100"),
    ];
    let mut run = Run::new(Site::new(true), day_table("csv", &options), 2);
    assert!(run.step(0, &[("busy", 0), ("idle", -1)], 0).is_empty());
    for now in 1..20 {
        assert_eq!(run.step(now * 5, &[("busy", now)], 0).len(), usize::from(now >= 6));
        assert!(run.site.pieces().len() <= 5);
    }
    assert_eq!(run.step(100, &[], 0), Vec::from_iter(-1..20));
    assert_eq!(run.site.files().len(), 2);
    assert_eq!(run.site.get(&run.site.files()[0]), (0..20).map(|n| format!("{n}\n")).collect::<String>());
    assert_eq!(run.step(101, &[("full", 1000); 20], 0).len(), 41);
    assert_eq!(run.step(102, &[("last", 1)], 0).len(), 41);
    assert_eq!(run.step(103, &[], i64::MAX).len(), 42);
}

#[test]
fn held_rows_are_published_as_they_were_written_when_the_table_is_edited() {
    let hold = ("sink.rolling-policy.rollover-interval", "1 h");
    for edit in [("csv.field-delimiter", ";"), ("path", "elsewhere")] {
        let mut run = Run::new(Site::new(false), day_table("csv", &[hold]), 2);
        assert!(run.step(0, &[("a", 1), ("a", 2)], 0).is_empty());
        let site = if edit.0 == "path" { Site::new(true) } else { run.site.clone() };
        run.sink = site.sink(&day_table("csv", &[hold, edit]), 7, 2);
        run.sink.recover(&run.stored).unwrap();
        run.writers = vec![run.sink.writer(0, 1).unwrap()];
        assert_eq!(run.step(0, &[("a", 3)], 0), [1, 2]);
    }
}

#[test]
fn a_saved_checkpoint_loses_no_held_rows_to_the_jobs_that_go_on_from_it() {
    for (in_bucket, released) in [(false, false), (false, true), (true, false), (true, true)] {
        let table = day_table("csv", &[("sink.rolling-policy.rollover-interval", "1 h")]);
        let mut run = Run::new(Site::new(in_bucket), table, 1);
        assert!(run.step(0, &[("a", 1)], 0).is_empty());
        if released {
            run.writers[0].release();
        }
        assert_eq!(run.step(0, &[("a", 2)], 0).len(), if released { 2 } else { 0 });
        let saved = run.stored.clone();
        // Each job joins its held pieces, and is cancelled. A savepoint's own job is the first.
        for lineage in if released { 7..10 } else { 8..10 } {
            if lineage > 7 {
                run.sink = run.site.sink(&run.table, lineage, 1);
                run.sink.recover(&saved).unwrap();
                run.writers = vec![run.sink.writer(0, 1).unwrap()];
            }
            (3..12).for_each(|n| assert_eq!(run.step(0, &[("a", n)], 0), [1, 2]));
        }
        assert_eq!(run.step(0, &[], i64::MAX), Vec::from_iter(1..12));
    }
}

#[test]
fn no_held_row_is_lost_by_going_back_to_any_earlier_checkpoint() {
    let table = day_table("csv", &[("sink.rolling-policy.rollover-interval", "1 h")]);
    // As `--from` does, and as a site that takes over a mirror does.
    for (lineage, later_run) in [(8, 1), (7, 1 << 40)] {
        for earlier in 0..14 {
            let mut run = Run::new(Site::new(earlier % 2 == 0), table.clone(), 2);
            let mut step = |n: i64| {
                assert!(run.step(0, &[("a", 2 * n), ("b", 2 * n + 1)], 0).is_empty());
                run.stored.clone()
            };
            let checkpoints: Vec<_> = (0..14).map(&mut step).collect();
            run.sink = run.site.sink(&table, lineage, later_run);
            run.sink.recover(&checkpoints[earlier]).unwrap();
            run.writers = vec![run.sink.writer(0, 1).unwrap()];
            let shown = run.step(0, &[], i64::MAX);
            let owed = Vec::from_iter(0..2 * earlier as i64 + 2);
            assert!(shown.starts_with(&owed), "lineage {lineage}, from {earlier}: {shown:?}");
        }
    }
}

#[test]
fn an_abandoned_sink_shows_its_held_rows_once_and_commits_no_partition() {
    for in_bucket in [false, true] {
        let options =
            [SUCCESS_FILE, ("sink.partition-commit.delay", "1 h"), ("sink.rolling-policy.rollover-interval", "1 h")];
        let mut run = Run::new(Site::new(in_bucket), day_table("csv", &options), 2);
        (0..9).for_each(|n| assert!(run.step(0, &[("a", n)], 0).is_empty()));
        (2..4).for_each(|later| run.site.sink(&run.table, 7, later).abandon(&run.stored).unwrap());
        run.site.sink(&run.table, 8, 1).recover(&run.stored).unwrap();
        assert_eq!(numbers(&run.site, &run.table), Vec::from_iter(0..9));
        assert!(run.site.pieces().is_empty() && !run.site.has("key=a/_SUCCESS"));
    }
}

#[test]
fn names_sort_in_the_order_of_writing_however_many_runs_there_have_been() {
    let mut run = Run::new(Site::new(false), day_table("csv", &[]), 1);
    for (row, number) in (0..).zip([2, 999_999, 1_000_000, 9_000_000, 10_000_000, 1 << 40]) {
        run.sink = run.site.sink(&run.table, 7, number);
        run.writers = vec![run.sink.writer(0, 1).unwrap()];
        run.step(0, &[("a", row)], 0);
    }
    let contents: Vec<_> = run.site.files().iter().map(|file| run.site.get(file)).collect();
    assert_eq!(contents, ["0\n", "1\n", "2\n", "3\n", "4\n", "5\n"]);
}

#[test]
fn a_partition_is_committed_when_the_watermark_passes_its_time_and_again_after_late_rows() {
    let options = [
        SUCCESS_FILE,
        ("sink.partition-commit.success-file.name", "_DONE"),
        ("sink.partition-commit.trigger", "partition-time"),
        ("sink.partition-commit.delay", "1 h"),
        ("sink.partition-commit.watermark-time-zone", "GMT+02:00"),
        ("partition.time-extractor.timestamp-pattern", "$key00"),
        ("partition.time-extractor.timestamp-formatter", "yyyyMMddHHmm"),
    ];
    let table = day_table("csv", &options);
    assert!(registry().sink(&table).unwrap().uses_event_time);
    let mut run = Run::new(Site::new(false), table, 2);
    let done = |run: &Run| {
        ["1970010105", "1970010106", "__DEFAULT_PARTITION__"].map(|key| run.site.has(&format!("key={key}/_DONE")))
    };
    run.step(0, &[("1970010105", 1), ("1970010106", 2), ("", 3)], 4 * HOUR);
    assert_eq!(done(&run), [false; 3]);
    run.step(0, &[], 4 * HOUR + 1);
    assert_eq!(done(&run), [true, false, false]);
    fs::remove_file(format!("{}/key=1970010105/_DONE", run.site.root)).unwrap();
    run.step(0, &[], 4 * HOUR + 2);
    assert_eq!(done(&run), [false; 3]);
    run.step(0, &[("1970010105", 4)], 4 * HOUR + 2);
    assert_eq!(done(&run), [true, false, false]);
    run.step(0, &[], i64::MAX);
    assert_eq!(done(&run), [true; 3]);
    assert_fails(run.writers[0].write(&rows(&[("soon", 5)])), "partition key=soon: cannot read \"soon00\" as its time");
}

#[test]
fn a_partition_is_committed_a_delay_after_its_first_row() {
    let mut run =
        Run::new(Site::new(true), day_table("csv", &[SUCCESS_FILE, ("sink.partition-commit.delay", "1 h")]), 1);
    for (now, done) in [(5, false), (HOUR, false), (HOUR + 5, true)] {
        run.step(now, &[("a", 1)], i64::MIN);
        assert_eq!(run.site.has("key=a/_SUCCESS"), done);
    }
}

#[test]
fn only_partitions_that_are_old_settled_and_long_unwritten_expire() {
    for in_bucket in [false, true] {
        let options = [
            SUCCESS_FILE,
            ("sink.partition-commit.trigger", "partition-time"),
            ("partition.expiration-time", "1 d"),
            ("partition.expiration-check-interval", "0 s"),
        ];
        let (mut run, now) = (Run::new(Site::new(in_bucket), day_table("csv", &options), 1), crate::wall_clock());
        for (path, rows) in [("key=other/a", "8\n"), ("notes/1970-01-01", "x"), ("1970-01-01", "x")] {
            run.site.put(path, rows);
        }
        let days = [("1970-01-01", 1), ("1970-01-02", 2), ("2999-01-01", 3)];
        assert_eq!(run.step(now, &days, 1), [1, 2, 3, 8], "a backfill stays");
        assert_eq!(run.step(now + 23 * HOUR, &[], 1), [1, 2, 3, 8]);
        assert_eq!(run.step(now + 25 * HOUR, &[], 1), [2, 3, 8]);
        assert_eq!(run.step(now + 25 * HOUR, &[], i64::MAX), [3, 8]);
        assert_eq!(run.site.files().len(), 4);
        assert!(!run.site.has("key=1970-01-02/_SUCCESS") && !run.site.has("key=1970-01-02"));
    }
}

#[test]
fn many_partitions_in_little_memory_get_one_file_each_and_no_tiny_blocks() {
    for format in ["csv", "parquet", "avro"] {
        let mut site = Site::new(false);
        site.setting.room.memory = 0;
        let mut run = Run::new(site, day_table(format, &[]), 1);
        let key = |n: i64| if n % 2 == 0 { n / 20_000 } else { 10 + n / 2 % 300 }.to_string();
        let all: Vec<_> = (0..60_000).map(|n| (key(n), n)).collect();
        all.chunks(500).for_each(|batch| run.writers[0].write(&rows(batch)).unwrap());
        assert_eq!(run.step(0, &[], 0), Vec::from_iter(0..60_000));
        assert_eq!(run.site.files().len(), 303);
        assert_eq!(fs::read_dir(&run.site.setting.room.scratch).unwrap().count(), 1, "only the table is left");
        for file in run.site.files().iter().filter(|_| format == "parquet") {
            let file = SerializedFileReader::new(run.site.get(file)).unwrap();
            let rows = file.metadata().file_metadata().num_rows();
            assert!(file.num_row_groups() as i64 <= 1 + rows / 500, "{} row groups", file.num_row_groups());
        }
    }
}

#[test]
fn a_sinks_wrong_option_is_refused_only_when_the_table_is_written() {
    let kind = SUCCESS_FILE.0;
    for (options, expected) in [
        (&[(kind, "metastore,success-file")][..], "takes 'success-file' and 'webhook', not 'metastore'"),
        (&[(kind, "webhook")], "\"sink.partition-commit.webhook.url\" is missing"),
        (
            &[(kind, "webhook"), ("sink.partition-commit.webhook.url", "ftp://token")],
            "must be an http:// or https:// URL",
        ),
        (&[SUCCESS_FILE, ("sink.partition-commit.success-file.name", "../x")], "must be a file's name"),
        (&[("sink.partition-commit.watermark-time-zone", "Mars")], "must be a time zone"),
        (&[("partition.time-extractor.kind", "custom")], "must be one of 'default'"),
    ] {
        assert_fails(registry().sink(&day_table("csv", options)), expected);
        registry().source(&day_table("csv", options)).unwrap();
    }
}
