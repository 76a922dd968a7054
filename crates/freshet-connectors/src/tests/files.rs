use std::io::Write;

use flate2::write::GzEncoder;

use super::*;

const NUMBERED: &[(&str, TypeKind)] = &[("n", INT), ("text", TEXT)];

fn write(root: &Path, files: Pairs<'_>) {
    for (path, content) in files {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        fs::write(root.join(path), content).unwrap();
    }
}

fn gzip(content: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_folder_is_read_in_order_of_name_without_hidden_files() {
    let root = tempfile::tempdir().unwrap();
    write(
        root.path(),
        &[
            ("b/c.csv", "text,n\nc,3\n"),
            ("a.csv", "1,a\n"),
            (".x", "x"),
            ("_logs/x", "x"),
            ("empty", ""),
            ("z.txt", "4,z"),
        ],
    );
    fs::write(root.path().join("a.csv.gz"), [gzip("2,"), gzip("b\n")].concat()).unwrap();
    let url = format!("file://{}", root.path().display());
    assert_eq!(
        Scan::all(&file_table(NUMBERED, Path::new(&url), "csv", &[])).rows().unwrap(),
        ["1|a", "2|b", "3|c", "4|z"]
    );

    let table = file_table(NUMBERED, root.path(), "csv", &[("source.path.regex-pattern", ".*\\.csv")]);
    let columns = [
        TableColumn::Metadata("file.name".into()),
        TableColumn::Physical(0),
        TableColumn::Metadata("file.size".into()),
    ];
    assert_eq!(Scan::of(&table, &columns).rows().unwrap(), ["a.csv|1|4", "c.csv|3|11"]);
    assert_eq!(Scan::of(&table, &[]).rows().unwrap().len(), 2);
    assert_fails(Scan::all(&file_table(NUMBERED, &root.path().join("missing"), "csv", &[])).rows(), "No such file");
}

#[test]
fn a_changelogs_files_are_one_split() {
    let root = tempfile::tempdir().unwrap();
    write(
        root.path(),
        &[("1", r#"{"type":"insert","data":{"n":1}}"#), ("2", ""), ("3", r#"{"type":"delete","data":{"n":1}}"#)],
    );
    let scan = Scan::all(&file_table(NUMBERED, root.path(), "maxwell-json", &[]));
    assert_eq!(scan.source.splits(4, RowOrder::Matters).unwrap().len(), 1);
    assert_eq!(scan.rows().unwrap(), ["1|NULL", "-D 1|NULL"]);
}

#[test]
fn a_fault_far_into_a_file_has_its_line_after_any_restore() {
    let root = tempfile::tempdir().unwrap();
    let rows: String = (0..5000).map(|n| format!("\"line\r\nbreak {n}\",{n}\r\n")).collect();
    let content = format!("text,n\r\n{rows}last,oops\r\n");
    for (name, bytes) in [("plain.csv", content.clone().into_bytes()), ("packed.csv.gz", gzip(&content))] {
        fs::write(root.path().join(name), bytes).unwrap();
        let scan = Scan::all(&file_table(NUMBERED, &root.path().join(name), "csv", &[]));
        for reopen in [false, true] {
            assert_fails(
                scan.read_splits(1700, reopen),
                &format!("{name}, line 10002: column \"n\": cannot read \"oops\""),
            );
        }
    }
}

#[test]
fn a_file_may_be_corrected_only_past_the_position() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "1,a\nx,b\n").unwrap();
    let scan = Scan::all(&file_table(NUMBERED, file.path(), "csv", &[]));
    let mut split = scan.source.splits(1, RowOrder::Matters).unwrap().remove(0);
    let mut reader = scan.source.open(&split).unwrap();
    reader.read(1).unwrap();
    split.position = reader.position();

    fs::write(&file, "1,a\n22,b\n").unwrap();
    assert_eq!(scan.read(split.clone(), 10, false).unwrap(), ["22|b"]);
    for changed in ["11,a\n2,b\n", "1"] {
        fs::write(&file, changed).unwrap();
        assert_fails(scan.read(split.clone(), 10, false), "has changed");
    }
}

#[test]
fn a_cut_off_archive_is_an_error() {
    let root = tempfile::tempdir().unwrap();
    let packed = gzip("1,a\n2,b\n");
    fs::write(root.path().join("a.gz"), &packed[..packed.len() - 4]).unwrap();
    assert_fails(Scan::all(&file_table(NUMBERED, root.path(), "csv", &[])).rows(), "cannot read");
}

#[test]
fn a_record_may_outgrow_the_buffer_but_not_the_limit() {
    let text = "x".repeat(200_000);
    let expected = ["1|a".into(), format!("2|{text}"), "3|b".into()];
    assert_eq!(decode("csv", NUMBERED, &[], format!("1,a\n2,{text}\n3,b")).unwrap(), expected);
    let json = format!("{{\"n\":1,\"text\":\"a\"}}\n{{\"n\":2,\n\"text\":\"{text}\"}}\n{{\"n\":3,\"text\":\"b\"}}");
    assert_eq!(decode("json", NUMBERED, &[], json).unwrap(), expected);

    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "1,a\n").unwrap();
    file.as_file().set_len(65 << 20).unwrap();
    let scan = Scan::all(&file_table(NUMBERED, file.path(), "csv", &[]));
    assert_fails(scan.read_splits(10, false), "line 2: a record is longer than the limit of 64 MiB");
}

#[test]
fn partition_values_come_from_folder_names() {
    let root = tempfile::tempdir().unwrap();
    write(root.path(), &[("n=1/a", "x\n"), ("n=__DEFAULT_PARTITION__/a", "y\n"), ("README", "not, data")]);
    let mut table = Table { partition_keys: vec![0], ..file_table(NUMBERED, root.path(), "csv", &[]) };
    assert_eq!(Scan::all(&table).rows().unwrap(), ["1|x", "NULL|y"]);
    write(root.path(), &[("n=two/a", "z\n")]);
    assert_fails(Scan::all(&table).rows(), "partition \"n\": cannot read \"two\" as INT");
    table.columns[0].name = "m".into();
    assert_fails(Scan::all(&table).rows(), "is in no folder named m=");
}

#[test]
fn a_restricted_job_cannot_follow_a_link_out() {
    let root = tempfile::tempdir().unwrap();
    let at = |path: &str| root.path().join(path);
    write(root.path(), &[("allowed/in/a.csv", "1,a\n"), ("private/b.csv", "2,b\n")]);
    let registry = Registry::new(PathPolicy::restricted(&[at("allowed")], &[]).unwrap());
    let table = |path| file_table(NUMBERED, &at(path), "csv", &[]);
    let source = registry.open_source(&table("allowed/in"), Wanted::default(), &environment()).unwrap();
    let split = source.splits(1, RowOrder::Matters).unwrap().remove(0);

    fs::remove_file(at("allowed/in/a.csv")).unwrap();
    std::os::unix::fs::symlink(at("private/b.csv"), at("allowed/in/a.csv")).unwrap();
    assert_fails(source.splits(1, RowOrder::Matters), "outside the folders");
    assert_fails(source.open(&split).unwrap().read(1).map(drop), "outside the folders");
    assert_eq!(registry.estimate_rows(&table("private")), None);
    let sink = registry
        .open_sink(&table("allowed/../private/out"), SinkId { lineage: 1, sink: 1, run: 1 }, &environment())
        .unwrap();
    assert_fails(sink.writer(0, 1).map(drop), "outside the folders");
    assert!(!at("private/out").exists());
}

#[test]
fn decoding_on_several_cores_changes_no_row_position_or_error() {
    for seed in 0..24 {
        let (mut rng, json) = (fastrand::Rng::with_seed(seed), seed % 2 == 1);
        let (bad, split_in) = (rng.usize(..9000), [0, 3, 500][seed as usize % 3]);
        let record = |n: usize| {
            let value = if n == bad { "x".into() } else { n.to_string() };
            // What follows the line break looks like a record of its own.
            match (json, split_in > 0 && rng.usize(..split_in) == 0) {
                (true, true) => format!("{{\"other\":\n{{\"n\":0}}\n,\"n\":{value}}}\n"),
                (true, false) => format!("{{\"n\":{value},\"text\":\"a\"}}\r\n"),
                (false, true) => format!("\"a\nb,0\n\",{value}\n"),
                (false, false) => format!("a,{value}\n"),
            }
        };
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, String::from(if json { "" } else { "text,n\n" }) + &(0..6000).map(record).collect::<String>())
            .unwrap();
        let scan = Scan::all(&file_table(NUMBERED, file.path(), if json { "json" } else { "csv" }, &[]));
        let spread = || {
            let (mut split, mut lines) = (scan.source.splits(1, RowOrder::Matters)?.remove(0), Vec::new());
            loop {
                let mut reader = scan.source.open(&split)?;
                reader.spread_over(3);
                for max_rows in [7].into_iter().chain([4096; 9]).chain([5, 4096]) {
                    let read = reader.read(max_rows)?;
                    refuse_bad_records(&mut *reader)?;
                    let Read::Batch(batch) = read else { return Ok(lines) };
                    assert!(batch.len() <= max_rows);
                    lines.extend(show(&batch, &scan.kinds));
                }
                split.position = reader.position();
            }
        };
        assert_eq!(spread(), scan.read_splits(4096, false), "seed {seed}");
    }
}
