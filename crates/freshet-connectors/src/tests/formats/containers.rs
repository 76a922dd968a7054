//! What every container format must do.

use freshet_data::ErrorKind;

use super::*;

fn subjects() -> Vec<Subject> {
    let int64 = [("write.int64.timestamp", "true"), ("timestamp.time.unit", "nanos"), ("writer.version", "v2")];
    [
        ("parquet", &[("page.row.count.limit", "7")][..]),
        ("parquet", &[&int64[..], &[("compression", "uncompressed")]].concat()),
        ("parquet", &[("compression", "zstd"), ("writer.version", "v2"), ("block.row.count.limit", "9")]),
        ("avro", &[]),
        ("avro", &[("codec", "null")]),
        ("avro", &[("codec", "zstandard")]),
    ]
    .map(|(format, options)| Subject::new(format, &all_types(), options))
    .into()
}

/// A file of several blocks, and its rows.
fn sample(subject: &Subject, random: &mut Rng) -> (Arc<File>, ChangeBatch) {
    let batch = subject.random_rows(60, random);
    (subject.write(&[batch.slice(0, 25), batch.slice(25, 0), batch.slice(25, 1), batch.slice(26, 34)]).unwrap(), batch)
}

#[test]
fn each_row_is_read_once_however_a_file_is_split_and_resumed() {
    for (seed, subject) in (0..).zip(subjects()) {
        let mut random = Rng::with_seed(seed);
        let (file, batch) = sample(&subject, &mut random);
        assert_eq!(subject.read(&file).unwrap(), subject.show(&batch), "seed {seed}");
        assert!((20..200).contains(&subject.container().count_rows(file.clone()).unwrap()));

        let mut subject = subject;
        for wanted in [&[][..], &[11, 2, 10]] {
            subject = subject.only(wanted);
            let mut cuts: Vec<_> = (0..6).map(|_| random.u64(..file.size())).chain([0, file.size()]).collect();
            cuts.sort();
            let (columns, mut rows) = (subject.columns(), Vec::new());
            for cut in cuts.windows(2) {
                let (wanted, mut mark) = (Wanted { columns: &columns, ..Wanted::default() }, Mark::default());
                loop {
                    let mut reader = subject
                        .container()
                        .reader(file.clone(), cut[0]..cut[1], mark, wanted, &subject.setting)
                        .unwrap();
                    assert!(mark == Mark::default() || reader.mark() == mark);
                    let most = random.usize(1..9);
                    let batches: Vec<_> = (0..2).filter_map(|_| reader.read(most).unwrap()).collect();
                    assert!(batches.iter().all(|batch| (1..=most).contains(&batch.len())));
                    rows.extend(batches.iter().flat_map(|batch| subject.show(batch)));
                    mark = reader.mark();
                    if batches.is_empty() {
                        break;
                    }
                }
            }
            assert_eq!(rows, subject.show(&batch.clone().with_columns(batch.select(wanted))), "seed {seed}");
        }
    }
}

#[test]
fn a_cut_at_any_byte_loses_no_block() {
    for format in ["parquet", "avro"] {
        let subject = Subject::new(format, &[("n", INT)], &[]);
        let file = subject.write(&[r#"{"n":1}"#, r#"{"n":2}"#, "{}"].map(|row| subject.rows(&[row]))).unwrap();
        for cut in 0..=file.size() {
            let batches = [0..cut, cut..file.size()].map(|range| subject.scan(&file, range, &[]).unwrap()).concat();
            assert_eq!(subject.show(&ChangeBatch::concat(&batches).unwrap()), ["1", "2", "NULL"], "{format}, {cut}");
        }
    }
}

#[test]
fn merged_files_keep_their_rows_in_order() {
    for (seed, subject) in (0..).zip(subjects()) {
        let [(first, front), (last, back)] = [seed, seed + 100].map(|seed| sample(&subject, &mut Rng::with_seed(seed)));
        let (out, empty) = (Shared::default(), subject.write(&[]).unwrap());
        assert_eq!(subject.container().count_rows(empty.clone()), Ok(0));
        subject.container().merge(&[first, empty, last], Box::new(out.clone()), &subject.setting).unwrap();
        assert_eq!(subject.read(&out.file()).unwrap(), [subject.show(&front), subject.show(&back)].concat());
    }
}

#[test]
fn a_damaged_file_is_never_more_than_an_error() {
    let rounds = std::env::var("FRESHET_DAMAGE_ROUNDS").map_or(60, |rounds| rounds.parse().unwrap());
    for (seed, subject) in (0..).zip(subjects()) {
        let mut random = Rng::with_seed(seed);
        let (file, _) = sample(&subject, &mut random);
        let outcomes =
            (0..rounds).map(|_| subject.scan(&File::new(damage(&file.bytes, &mut random)), 0..u64::MAX, &[]));
        let errors: Vec<_> = outcomes.filter_map(Result::err).collect();
        assert!(errors.len() > rounds / 10);
        assert_eq!(errors.iter().find(|error| error.kind() != ErrorKind::Failed), None);
        assert_fails(subject.read(&File::new(file.bytes.slice(..file.bytes.len() - 1))), "cut short");
        assert_fails(subject.read(&File::new("id,name\n")), "the file does not");
    }
}

#[test]
fn a_store_that_is_out_of_reach_is_not_taken_for_damage() {
    struct Full(usize);
    impl std::io::Write for Full {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0 =
                self.0.checked_sub(bytes.len()).ok_or_else(|| std::io::Error::other(Error::unavailable("full")))?;
            Ok(bytes.len())
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    for subject in subjects() {
        let (file, batch) = sample(&subject, &mut Rng::with_seed(1));
        let needed = file.bytes_read(|| drop(subject.read(&file)));
        for eighths in 0..8 {
            file.budget.store(needed * eighths / 8, Ordering::Relaxed);
            assert_eq!(subject.read(&file).unwrap_err().kind(), ErrorKind::Unavailable);
            let writer = subject.container().writer(Box::new(Full(600 * eighths as usize)), &subject.setting);
            let written = writer.and_then(|mut writer| writer.write(&batch).and_then(|()| writer.finish()));
            assert_eq!(written.unwrap_err().kind(), ErrorKind::Unavailable);
        }
    }
}

#[test]
fn a_writer_of_few_rows_holds_little_and_a_flush_frees_it() {
    for format in ["parquet", "avro"] {
        let subject = Subject::new(format, &[("n", INT), ("text", TEXT)], &[]);
        let (batch, out) = (subject.random_rows(20_000, &mut Rng::with_seed(1)), Shared::default());
        let mut writer = subject.container().writer(Box::new(out.clone()), &subject.setting).unwrap();
        (0..100).for_each(|row| writer.write(&batch.slice(row, 1)).unwrap());
        assert!((1..16 << 10).contains(&writer.buffered()), "{format}: {}", writer.buffered());
        writer.write(&batch.slice(100, 19_900)).unwrap();
        writer.flush().unwrap();
        assert_eq!((writer.buffered(), writer.size()), (0, out.file().size()));
        writer.finish().unwrap();
        assert_eq!(subject.read(&out.file()).unwrap(), subject.show(&batch));
    }
}

#[test]
fn columns_go_by_name_and_types_must_fit() {
    let cents = |precision, scale| TypeKind::Decimal { precision, scale };
    for format in ["parquet", "avro"] {
        let stored = [("a", TypeKind::BigInt), ("d", cents(6, 3)), ("r", row(&[("x", TEXT), ("y", INT)]))];
        let writer = Subject::new(format, &stored, &[]);
        let file = writer.write(&[writer.rows(&[r#"{"a":300,"d":123.455,"r":{"x":"s","y":2}}"#, "{}"])]).unwrap();
        let read = |columns: Columns<'_>| Subject::new(format, columns, &[]).read(&file);
        let columns =
            [("new", TEXT), ("r", row(&[("z", INT), ("y", TypeKind::BigInt)])), ("d", cents(5, 2)), ("a", INT)];
        assert_eq!(read(&columns).unwrap(), ["NULL|(NULL, 2)|123.46|300", "NULL|NULL|NULL|NULL"]);
        assert_eq!(read(&[("r", row(&[("z", INT)]))]).unwrap(), ["(NULL)", "NULL"]);
        assert_fails(read(&[("a", TypeKind::TinyInt)]), "column \"a\": the value 300 does not fit TINYINT");
        assert_fails(read(&[("d", cents(4, 2))]), "column \"d\": the value 123.455 does not fit DECIMAL(4, 2)");
        assert_fails(read(&[("a", TEXT)]), "which cannot be read as STRING");
        assert_fails(read(&[("r", row(&[("x", INT)]))]), "column \"r\": field \"x\": the ");
        for name in ["a", "new"] {
            let strict = Subject::of(format, vec![Field::new(name, TypeKind::BigInt.not_null())], &[]).unwrap();
            assert_fails(strict.read(&file), "NOT NULL");
        }
        assert_fails(
            Subject::of(format, fields(&[("i", array(TypeKind::IntervalDayTime))]), &[]).map(drop),
            "cannot hold the column `i`",
        );
    }
}

#[test]
fn a_bad_value_costs_its_own_row_wherever_reading_resumes() {
    for format in ["parquet", "avro"] {
        let writer = Subject::new(format, &[("n", INT), ("m", map(array(INT))), ("s", TEXT)], &[]);
        let json = |n| match n % 7 {
            0 => format!(r#"{{"n":{n},"m":{{"k":[1,300]}},"s":"x"}}"#),
            4 => format!(r#"{{"n":{n},"m":{{"k":[1]}}}}"#),
            _ => format!(r#"{{"n":{n},"m":{{"k":[{n}]}},"s":"x"}}"#),
        };
        let rows: Vec<_> = (0..30).map(json).collect();
        let rows = writer.rows(&Vec::from_iter(rows.iter().map(String::as_str)));
        let file = writer.write(&[rows.slice(0, 15), rows.slice(15, 15)]).unwrap();
        let mut narrow = fields(&[("n", INT), ("m", map(array(TypeKind::TinyInt))), ("s", TEXT)]);
        narrow[2].ty.nullable = false;
        let subject = Subject::of(format, narrow, &[]).unwrap();
        let (columns, expected) = (subject.columns(), (0..30).filter(|n| ![0, 4].contains(&(n % 7))));
        for most in [1, 4, 100] {
            let (mut mark, mut good, mut bad) = (Mark::default(), Vec::new(), Vec::new());
            loop {
                let wanted = Wanted { columns: &columns, ..Wanted::default() };
                let reader = subject.container().reader(file.clone(), 0..file.size(), mark, wanted, &subject.setting);
                let mut reader = reader.unwrap();
                let Some(batch) = reader.sift(most, &mut bad).unwrap() else { break };
                good.extend(subject.show(&batch));
                mark = reader.mark();
            }
            assert_eq!(good, Vec::from_iter(expected.clone().map(|n| format!("{n}|{{k=[{n}]}}|x"))));
            assert_eq!(bad.len(), 9);
            assert!(bad[1].position.starts_with("row 5 of the") && bad[1].error.message().contains("NOT NULL"));
            assert!(bad[2].error.message().contains("300 does not fit") && !bad[2].bytes.is_empty());
        }
    }
}
