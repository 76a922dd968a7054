//! Files as people and spreadsheets save them give the clean file's rows, or an error that names the option to set.

use super::*;

const MONEY: TypeKind = TypeKind::Decimal { precision: 10, scale: 2 };
const SALES: &[(&str, TypeKind)] = &[("region", TEXT), ("unit_price", MONEY), ("note", TEXT)];
const WORDS: &[(&str, TypeKind)] = &[("region", TEXT), ("unit_price", TEXT), ("note", TEXT)];
const HEADER: &str = "region,unit_price,note\n";
const ROWS: &str = "Zürich,1234.50,a\nOslo,-2.00,b\n";
const CLEAN: [&str; 2] = ["Zürich|1234.50|a", "Oslo|-2.00|b"];

#[test]
fn what_stands_around_a_header_is_passed_over() {
    for content in [
        format!("Sales report,,\n,,\n{HEADER}{ROWS}"),
        format!("# Exported: 2024-11-01\nBy,\"Ann\" Lee\n\n{HEADER}{ROWS}"),
        format!("sep=,\r\n{HEADER}{ROWS}"),
        format!("sep=,\r\n{ROWS}"),
        format!("Region,Unit Price,NOTE\n{ROWS}"),
        format!("{HEADER},,\n{ROWS},,\r\n,,"),
        "id,note,region,unit_price,\n1,a,Zürich,1234.50\n2,b,Oslo,-2.00,\n".into(),
        "region, unit_price, \"note\"\nZürich, 1234.50, \"a\"\nOslo, -2.00, b\n".into(),
    ] {
        for columns in [SALES, WORDS] {
            assert_eq!(decode("csv", columns, &[], &content).unwrap(), CLEAN, "{content:?}");
        }
    }
}

#[test]
fn a_file_without_a_header_is_read_as_flink_reads_it() {
    assert_eq!(decode("csv", WORDS, &[], "Report,,\n,,\nTotal, 1, x\n").unwrap(), ["Report||", "||", "Total| 1| x"]);
    let kept = decode("csv", WORDS, &[("csv.keep-empty-rows", "true")], format!("{HEADER},,\n"));
    assert_eq!(kept.unwrap(), ["||"]);
}

/// Fails with `expected`, and gives `rows` under the options that this names.
#[track_caller]
fn settles(columns: &[(&str, TypeKind)], content: impl AsRef<[u8]>, expected: &str, options: Pairs<'_>, rows: &[&str]) {
    let format = if content.as_ref().starts_with(b"{") { "json" } else { "csv" };
    let error = decode(format, columns, &[], &content).unwrap_err().to_string();
    assert!(error.contains(expected) && options.iter().all(|(key, _)| error.contains(key)), "{error}");
    assert_eq!(decode(format, columns, options, content).unwrap(), rows);
}

#[test]
fn lines_that_are_no_rows_are_refused_until_they_are_skipped() {
    let (first, last) = ("csv.skip-first-lines", "csv.skip-last-lines");
    for columns in [SALES, WORDS] {
        let total = format!("{HEADER}{ROWS}Grand Total:,1232.50,\n,,\n\n");
        settles(columns, &total, "line 4: the last row looks like a total", &[(last, "1")], &CLEAN);
        assert_eq!(decode("csv", columns, &[(last, "0")], &total).unwrap().len(), 3);
        settles(columns, format!("{HEADER}{ROWS}Source: ours\r\n(c)"), "line 4: the row has 1", &[(last, "2")], &CLEAN);
        settles(
            columns,
            format!("sep=;\n{}", ROWS.replace(',', ";")),
            "line 1",
            &[("csv.field-delimiter", ";")],
            &CLEAN,
        );
    }
    settles(SALES, format!("region,price,note\n{ROWS}"), "lacks \"unit_price\"", &[(first, "1")], &CLEAN);
    settles(SALES, format!("Ort,Preis,Text\r\n{ROWS}"), "line 1", &[(first, "1")], &CLEAN);
    let units = "note,unit_price,region\n,EUR,\na,1234.50,Zürich\nb,-2.00,Oslo";
    settles(SALES, units, "line 2", &[(first, "2")], &CLEAN);
    let inside = format!("{HEADER}Total,1,\nx,2,\"two\nTotal,3,\"\n");
    assert_eq!(decode("csv", SALES, &[], inside).unwrap(), ["Total|1.00|", "x|2.00|two\nTotal,3,"]);
}

#[test]
fn the_last_lines_are_skipped_however_a_long_file_is_read() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("{HEADER}{}Total,1,\nThe end\n", "Total,1,\n".repeat(20_000))).unwrap();
    let scan = Scan::all(&file_table(SALES, file.path(), "csv", &[("csv.skip-last-lines", "2")]));
    for max_rows in [999, 4096] {
        assert_eq!(scan.read_splits(max_rows, true).unwrap().len(), 20_000);
    }
}

#[test]
fn numbers_in_other_spellings() {
    let (decimal, thousands) = ("csv.decimal-separator", "csv.thousands-separator");
    for (number, options) in [
        ("-1234567,5", &[(decimal, ",")][..]),
        ("-1,234,567.5", &[(thousands, ",")]),
        ("-12,34,567.5", &[(thousands, ",")]),
        ("-1.234.567,5", &[(decimal, ","), (thousands, ".")]),
        ("-1\u{a0}234\u{202f}567,5", &[(decimal, ","), (thousands, " ")]),
        ("-1’234'567.5", &[(thousands, "'")]),
    ] {
        let (columns, content) = ([("a", MONEY), ("b", TypeKind::Double)], format!("\"{number}\",\" {number} \"\n,7"));
        settles(&columns, content, "line 1: column \"a\"", options, &["-1234567.50|-1234567.5", "NULL|7.0"]);
    }
    assert_fails(decode("csv", &[("n", MONEY)], &[], "\"1,234\""), "more than one way");
    for stray in ["1.5", "1.23.4", "0.123", ".123", "1234.567"] {
        assert_fails(decode("csv", &[("n", MONEY)], &[(decimal, ","), (thousands, ".")], stray), "cannot read");
    }
    for (number, cause) in [
        ("−1", "typographic"),
        ("(1.5)", "negative"),
        ("$1", "a unit"),
        ("１", "not ASCII"),
        ("#DIV/0!", "spreadsheet"),
    ] {
        assert_fails(decode("csv", &[("n", MONEY)], &[], number), cause);
    }
}

#[test]
fn times_in_other_spellings() {
    for (kind, text, option, pattern, value) in [
        (TypeKind::Date, "31.01.2024", "date-pattern", "d.M.yyyy", "2024-01-31"),
        (TypeKind::Date, "4 Mar 1985", "date-pattern", "d MMM yyyy", "1985-03-04"),
        (TypeKind::Date, "3/4/1985", "date-pattern", "M/d/yyyy", "1985-03-04"),
        (TypeKind::Time(0), "7:08 PM", "time-pattern", "h:mm[:ss] a", "19:08:00"),
        (
            TypeKind::TimestampLtz(0),
            "2024/5/6 7:08",
            "timestamp-pattern",
            "yyyy/M/d H:mm[:ss[.SSS]]",
            "2024-05-06 06:08:00",
        ),
    ] {
        for (format, content) in [("csv", text.to_owned()), ("json", format!("{{\"t\":\"{text}\"}}"))] {
            let key = format!("{format}.{option}");
            settles(&[("t", kind.clone())], content, &format!("= '{pattern}'"), &[(&key, pattern)], &[value]);
        }
    }
    assert_fails(decode("csv", &[("t", TypeKind::Date)], &[], "3/4/1985"), "either 'csv.date-pattern' = 'd/M/yyyy' or");
    assert_fails(decode("csv", &[("t", TypeKind::Date)], &[], "31110"), "spreadsheet");
    let read =
        |pattern, text| decode("csv", &[("t", TypeKind::Timestamp(0))], &[("csv.timestamp-pattern", pattern)], text);
    assert_eq!(read("d.M.yyyy H:mmXXX", "6.5.2024 7:08+02:00").unwrap(), ["2024-05-06 05:08:00"]);
    for (pattern, text) in [("d.M.yyyy", "31.2.2024"), ("d.m.yyyy", "1.2.2024"), ("d.M.yyyy h:mm", "1.2.2024 7:08")] {
        assert_fails(read(pattern, text), "cannot read");
    }
}

#[test]
fn other_encodings_are_named_and_never_guessed() {
    let text = format!("{HEADER}{ROWS}");
    let latin: Vec<_> = text.chars().map(|c| c as u8).collect();
    settles(SALES, latin, "line 2: column \"region\"", &[("source.charset", "windows-1252")], &CLEAN);
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let wide: Vec<_> = format!("\u{feff}{text}").encode_utf16().flat_map(order).collect();
        assert_fails(crate::text_of(&wide), "it is in UTF-16");
        settles(SALES, wide, "is in UTF-16", &[("source.charset", "UTF-16")], &CLEAN);
    }
    assert_fails(crate::text_of(b"a\r\nZ\xfcrich"), "line 2 is not UTF-8");
}

#[test]
fn a_table_that_would_misread_its_own_files_cannot_be_written() {
    for option in [("csv.decimal-separator", ","), ("csv.skip-first-lines", "1"), ("source.charset", "UTF-16")] {
        assert_fails(registry().sink(&file_table(SALES, Path::new("out"), "csv", &[option])), "is only for reading");
    }
}

#[test]
fn json_names_the_habit_that_it_lacks() {
    for (content, cause) in [
        ("{\"note\": NaN}", "no NaN"),
        ("{\"note\": None}", "true, false and null"),
        ("{'note': 1}", "straight double quotes"),
        ("// rows\n{}", "no comments"),
        ("```json\n{}\n```", "code fence"),
        ("{\"note\": 1,}", "comma after the last"),
        ("{},\n{}", "no commas between"),
    ] {
        assert_fails(decode("json", SALES, &[], content), cause);
    }
    let changes =
        "[\n {\"op\": \"c\", \"after\": {\"note\": \"a\"}},\n {\"op\": \"d\", \"before\": {\"note\": \"b\"}}\n]";
    assert_eq!(decode("debezium-json", &SALES[2..], &[], changes).unwrap(), ["a", "-D b"]);
}
