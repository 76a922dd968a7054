//! How files become splits: pruned, divided or watched, in a folder and in a bucket.

use std::fmt::Write;

use freshet_expr::{Expr, call, literal};
use parking_lot::Mutex;

use super::sink::{day_table, rows};
use super::*;
use crate::RowOrder;
use crate::filesystem::testing::Site;

fn scan(site: &Site, table: &Table, filters: &[Expr]) -> Scan {
    let columns: Vec<_> = (0..table.columns.len()).map(TableColumn::Physical).collect();
    let kinds = table.columns.iter().map(|field| field.ty.kind.clone()).collect();
    Scan { source: site.source(table, Wanted { columns: &columns, filters, limit: None }), kinds }
}

fn numbered(format: &str, options: Pairs<'_>) -> Table {
    file_table(&[("n", INT), ("text", TEXT)], Path::new("t"), format, options)
}

#[test]
fn folders_that_a_filter_rules_out_are_not_entered() {
    let columns = [("n", INT), ("b", INT), ("a", INT)];
    let table = Table { partition_keys: vec![2, 1], ..file_table(&columns, Path::new("t"), "csv", &[]) };
    let [n, b, a] = [0, 1, 2].map(|index| Expr::column(index, INT.nullable()));
    let of = |name, one: &Expr, other: Expr| call(name, vec![one.clone(), other]).unwrap();
    let int = literal::integer;
    let null = "a=__DEFAULT_PARTITION__";
    for in_bucket in [false, true] {
        let (mut site, entered) = (Site::new(in_bucket), Arc::new(Mutex::new(Vec::new())));
        for folder in ["a=0/b=1", "a=01/b=1", "a=01/b=2", &format!("{null}/b=2"), "_tmp/a=1/b=1"] {
            site.put(&format!("{folder}/file"), "7\n");
        }
        let log = entered.clone();
        site.hook = Arc::new(move |operation, path| {
            log.lock().extend((operation == "enter").then(|| path.to_owned()));
            Ok(())
        });
        let check = |filters: &[Expr], expected: &[&str], folders: usize| {
            assert_eq!(scan(&site, &table, filters).read_splits(10, false).unwrap(), expected);
            assert_eq!(std::mem::take(&mut *entered.lock()).len(), folders, "{filters:?}");
        };
        check(&[of("=", &a, int(1)), of(">", &b, int(1)), of("=", &n, int(0))], &["7|2|1"], 2);
        check(&[of("=", &a, b.clone())], &["7|1|1"], 4);
        check(&[call("IS NULL", vec![a.clone()]).unwrap(), of("=", &b, int(2))], &["7|2|NULL"], 2);
        check(&[of("=", &a, int(9))], &[], 0);
        // A filter that fails is the job's to report.
        check(&[of("=", &of("/", &b, a.clone()), int(2))], &["7|1|0", "7|2|1"], 5);
    }
}

#[test]
fn a_large_file_of_blocks_is_divided_and_each_part_resumes() {
    for (in_bucket, format) in [(false, "parquet"), (true, "parquet"), (false, "avro"), (true, "avro")] {
        let (mut site, table) = (Site::new(in_bucket), day_table(format, &[]));
        site.setting.room.memory = 0;
        let sink = site.sink(&table, 7, 1);
        let mut writer = sink.writer(0, 1).unwrap();
        let all: Vec<_> = (0..60_000).map(|n| ("a", n)).collect();
        all.chunks(1000).for_each(|batch| writer.write(&rows(batch)).unwrap());
        let prepared = writer.prepare(1).unwrap();
        sink.persist(&prepared).and_then(|()| sink.commit(&prepared)).unwrap();

        let scan = scan(&site, &table, &[]);
        assert_eq!(scan.source.splits(3, RowOrder::Matters).unwrap().len(), 1);
        let parts: Vec<_> = scan
            .source
            .splits(3, RowOrder::Shows)
            .unwrap()
            .into_iter()
            .map(|split| scan.read(split, 3000, true).unwrap())
            .collect();
        assert!(parts.iter().filter(|rows| !rows.is_empty()).count() >= 3);
        assert_eq!(parts.concat(), (0..60_000).map(|n| format!("a|{n}")).collect::<Vec<_>>());
    }
}

#[test]
fn text_is_divided_only_in_any_order_and_where_records_surely_start() {
    for seed in 0..12 {
        let (mut random, site) = (fastrand::Rng::with_seed(seed), Site::new(seed % 2 == 0));
        let (format, options): (_, Pairs<'_>) = match seed % 3 {
            0 => ("json", &[]),
            1 => ("csv", &[("csv.disable-quote-character", "true")]),
            _ => ("csv", &[]),
        };
        let mut content = String::from(if format == "csv" { "text,n\n" } else { "" });
        for n in 0..3000 {
            let text = "x".repeat(if random.u8(..100) == 0 { 500 } else { 1 });
            match (seed % 3, random.bool()) {
                (0, true) => writeln!(content, "{{\"other\":\n{{\"n\":0}}\n,\"n\":{n}}}"),
                (0, false) => writeln!(content, "{{\"n\":{n},\"text\":\"{text}\"}}\r"),
                (2, true) => writeln!(content, "\"a\nb,0\n\",{n}"),
                _ => writeln!(content, "{text},{n}"),
            }
            .unwrap();
        }
        site.put("file", content.trim_end());
        let scan = scan(&site, &numbered(format, options), &[]);
        assert_eq!(scan.source.splits(4, RowOrder::Shows).unwrap().len(), 1);
        let splits = scan.source.splits(4, RowOrder::Hidden).unwrap();
        assert_eq!(splits.len() > 1, seed % 3 != 2, "seed {seed}");
        let parts: Vec<_> = splits.into_iter().map(|split| scan.read(split, 90, true).unwrap()).collect();
        assert_eq!(parts.concat(), scan.read_splits(4096, false).unwrap(), "seed {seed}");
        assert_eq!(parts.concat().len(), 3000);
    }
}

#[test]
fn every_bad_record_is_told_with_its_line_and_bytes() {
    for (in_bucket, cores) in [(false, 1), (false, 3), (true, 1), (true, 3)] {
        let (site, is_bad) = (Site::new(in_bucket), |n: &usize| n % 700 == 3 || *n >= 9990);
        let line = |n| if is_bad(&n) { format!("x{n},a\r\n") } else { format!("{n},a\r\n") };
        site.put("file", (0..10_000).map(line).collect::<String>());
        let source = scan(&site, &numbered("csv", &[]), &[]).source;
        let mut reader = source.open(&source.splits(1, RowOrder::Matters).unwrap()[0]).unwrap();
        reader.spread_over(cores);
        let (mut good, mut bad) = (0, Vec::new());
        loop {
            match reader.read(4096).unwrap() {
                Read::Batch(batch) => good += batch.len(),
                Read::End => break,
                _ => {}
            }
            bad.extend(reader.take_bad_records().into_iter().map(|bad| (bad.position, bad.bytes)));
        }
        let told = |n| (format!("{}/file, line {}", site.root, n + 1), format!("x{n},a").into_bytes());
        assert_eq!(bad, (0..10_000).filter(is_bad).map(told).collect::<Vec<_>>());
        assert_eq!(good + bad.len(), 10_000);
    }
}

#[test]
fn a_watched_folder_offers_every_file_and_gives_the_new_ones() {
    for in_bucket in [false, true] {
        let (site, table) = (Site::new(in_bucket), numbered("csv", &[("source.monitor-interval", "1 s")]));
        assert!(!registry().source(&table).unwrap().bounded);
        let scan = scan(&site, &table, &[]);
        assert_eq!(scan.source.splits(2, RowOrder::Matters).unwrap(), []);
        site.put("b", "1,b\n");
        let first = scan.source.splits(2, RowOrder::Matters).unwrap().remove(0);
        for (path, rows) in [("a", "2,a\n"), (".c", "3,c\n")] {
            site.put(path, rows);
        }
        let mut asked = 0;
        let new = scan.source.discover(&mut |id| (asked += 1, id != first.id).1).unwrap();
        assert_eq!((asked, new.len()), (2, 1));
        assert_eq!(scan.read(new[0].clone(), 10, false).unwrap(), ["2|a"]);
    }
}

#[test]
fn a_watched_changelog_is_one_split_that_takes_each_file_once_and_in_order() {
    let (site, table) = (Site::new(false), numbered("maxwell-json", &[("source.monitor-interval", "1 h")]));
    let change = |file, kind, n| site.put(file, format!(r#"{{"type":"{kind}","data":{{"n":{n}}}}}"#));
    let scan = scan(&site, &table, &[]);
    let [mut split] = scan.source.splits(2, RowOrder::Matters).unwrap().try_into().unwrap();
    let mut drain = || {
        let (mut reader, mut lines) = (scan.source.open(&split).unwrap(), Vec::new());
        while let Read::Batch(batch) = reader.read(10).unwrap() {
            lines.extend(show(&batch, &scan.kinds));
        }
        assert!(matches!(reader.read(10).unwrap(), Read::Wait(_)));
        split.position = reader.position();
        lines
    };
    change("3", "delete", 1);
    change("2", "insert", 1);
    assert_eq!(drain(), ["1|NULL", "-D 1|NULL"]);
    change("1", "insert", 2);
    assert_eq!(drain(), ["2|NULL"]);
    assert_eq!(drain(), [""; 0]);
}
